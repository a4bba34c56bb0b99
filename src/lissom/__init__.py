"""Lissom: an inference compiler for CPUs."""
