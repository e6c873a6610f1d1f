"""Google's APIs as plain values and our own errors. The only importer of Google's clients."""
