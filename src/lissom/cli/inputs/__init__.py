"""Feeds for a command: the user's files, and seeded random values for the other inputs."""

from lissom.cli.inputs.files import InputFiles, feeds_for

__all__ = ["InputFiles", "feeds_for"]
