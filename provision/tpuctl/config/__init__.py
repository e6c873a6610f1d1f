"""Settings, and the options of `up`, parsed and checked before any call to Google."""
