"""Readers for model files."""
