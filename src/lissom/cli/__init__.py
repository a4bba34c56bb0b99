"""The `lissom` command."""

from __future__ import annotations

import importlib

import click

from lissom import __version__
from lissom.cli.peers import PeerError
from lissom.errors import LissomError
from lissom.graph.printer import printable

# Each is a function in the module of its name.
COMMANDS = ["run", "bench", "inspect", "check", "convert", "prune", "compile", "cache"]


class Commands(click.Group):
    """A group that imports a command only to use it, and reports the errors raised on purpose without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return getattr(importlib.import_module(f"{__name__}.{name}"), name) if name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (LissomError, PeerError) as error:
            lines = "\n".join([str(error), *getattr(error, "__notes__", ())]).split("\n")
            raise click.ClickException("\n".join(map(printable, lines))) from None


@click.group(cls=Commands)
@click.version_option(__version__, message="lissom %(version)s")
def main() -> None:
    """Compile ONNX and TFLite models for this processor, and run them."""
