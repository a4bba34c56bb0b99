"""Passes that keep quantised models in integers."""
