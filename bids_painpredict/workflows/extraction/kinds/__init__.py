"""The kinds of input. A new one is a file here, and a line in the registry."""
