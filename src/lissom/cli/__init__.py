"""The `lissom` command."""

from __future__ import annotations

import click

from lissom.cli import bench, check, inspect, run
from lissom.cli.peers import PeerError
from lissom.errors import LissomError
from lissom.graph.printer import printable


class Commands(click.Group):
    """A group that reports the errors raised on purpose without a traceback."""

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (LissomError, PeerError) as error:
            lines = "\n".join([str(error), *getattr(error, "__notes__", ())]).split("\n")
            raise click.ClickException("\n".join(map(printable, lines))) from None


@click.group(cls=Commands, commands=[run.run, bench.bench, inspect.inspect, check.check])
def main() -> None:
    """Compile ONNX and TFLite models for this processor, and run them."""
