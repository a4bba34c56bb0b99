"""From a source to loaded programs, by way of the cache or the compiler.

A warm load imports no parser, pass or kernel, so the modules that need those are imported on first use.
"""
