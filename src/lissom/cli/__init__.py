"""The `lissom` command. NumPy and the rest are imported only once Ctrl-C can be answered."""

from __future__ import annotations

import importlib
import logging
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from lissom import system
from lissom.errors import LissomError

# Each is a function in the module of its name.
COMMANDS = ["run", "generate", "bench", "inspect", "check", "convert", "prune", "quantize", "compile", "cache"]
# How a shell reports SIGHUP, SIGINT, SIGPIPE and SIGTERM.
SIGNALLED = 128
HUNG_UP, INTERRUPTED, PIPE_CLOSED, TERMINATED = (SIGNALLED + number for number in (1, 2, 13, 15))


class Commands(click.Group):
    """A group that imports a command only to use it, and ends without a traceback unless Lissom is at fault."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return getattr(importlib.import_module(f"{__name__}.{name}"), name) if name in COMMANDS else None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _ending_quietly():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        with _ending_quietly():
            from lissom.checking.peers import PeerError
            from lissom.cli import terminal

            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise
            except (LissomError, PeerError, OSError, MemoryError) as error:
                raise click.ClickException(terminal.explanation(error)) from None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run as the process's program."""
        for stream in sys.stdout, sys.stderr:
            if reconfigure := getattr(stream, "reconfigure", None):
                reconfigure(errors="backslashreplace")
        logging.basicConfig(handlers=[_Warnings()])
        warnings.showwarning = lambda message, *_, **__: logging.getLogger("lissom").warning("%s", message)
        for number in signal.valid_signals() & {HUNG_UP - SIGNALLED, TERMINATED - SIGNALLED}:
            # By default these end the process at once, which would leave drafts beside the user's files.
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda received, _: sys.exit(SIGNALLED + received))
        try:
            return super().__call__(*args, **kwargs)
        except SystemExit as ending:
            if ending.code in (HUNG_UP, INTERRUPTED, PIPE_CLOSED, TERMINATED):
                # A shell leaves its loop only if the signal itself ended the command.
                system.die_of(ending.code - SIGNALLED)
            raise


class _Warnings(logging.Handler):
    """What Lissom and its libraries warn of may hold a model's names too."""

    def emit(self, record: logging.LogRecord) -> None:
        from lissom.cli import terminal

        terminal.notice(f"Warning: {record.getMessage()}")


@contextmanager
def _ending_quietly() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise SystemExit(INTERRUPTED) from None
    except BrokenPipeError:
        raise SystemExit(PIPE_CLOSED) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="lissom", message="lissom %(version)s")
def main() -> None:
    """Compile ONNX and TFLite models for this processor, and run them."""
