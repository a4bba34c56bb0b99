"""Importers, a file per family. Every module here is loaded, so a new file needs no mention elsewhere."""
