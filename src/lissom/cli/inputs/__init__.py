"""Feeds for a command: the user's files, and seeded random values for the other inputs."""

from lissom.checking.guesses import inputs_of
from lissom.cli.inputs.files import InputFiles, feeds_for, show_feed

__all__ = ["InputFiles", "feeds_for", "inputs_of", "show_feed"]
