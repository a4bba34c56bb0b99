"""Loads compiled programs and runs them."""
