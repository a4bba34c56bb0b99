"""Compound operators spelled in core operators, for the importers of any format."""
