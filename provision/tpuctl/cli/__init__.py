"""The command line: it parses, calls the public API, and renders. Nothing else prints."""
