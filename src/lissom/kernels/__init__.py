"""Kernel generators: a file for each algorithm."""
