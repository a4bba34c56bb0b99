"""Compiling once: programs kept on disk as plain data. A warm load imports no parser, pass or kernel."""
