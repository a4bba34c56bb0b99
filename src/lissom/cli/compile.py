"""`lissom compile`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from lissom.cli import options, terminal
from lissom.cli.outputs import spare_inputs
from lissom.cli.subject import Subject
from lissom.codegen.target import host, named
from lissom.export import export, files
from lissom.runtime.cores import MOST_THREADS


@click.command()
@click.option(
    "-o",
    "--output",
    "path",
    required=True,
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="An object (net.o), a shared library (libnet.so, net.dll) or a WebAssembly module (net.wasm).",
)
@click.option("--name", metavar="NAME", help="The prefix of every C name; by default, from the output's name.")
@click.option(
    "--target",
    "triple",
    metavar="TRIPLE",
    help="Compile for another system: aarch64-linux-gnu, armv7-linux-gnueabihf, wasm32 and so on.",
)
@click.option(
    "--cpu",
    metavar="NAME",
    help="LLVM's name for a CPU, as in x86-64-v3; by default this one, or with --target the baseline.",
)
@click.option(
    "--threads",
    type=click.IntRange(1, MOST_THREADS),
    default=1,
    metavar="N",
    help="The most threads that a run may use; by default, 1.",
)
@options.subject
@options.frames_mean
@options.frames_std
def compile(subject: Subject, path: Path, name: str | None, triple: str | None, cpu: str | None, threads: int) -> None:
    """Write an object file or a shared library with a C header, or WebAssembly with its JavaScript."""
    spare_inputs(written := [path, *files.companions(path)], subject.source)
    triple = triple if triple is not None or path.suffix != files.MODULE else "wasm32"
    target = host() if cpu is None and triple is None else named(cpu, triple)
    settings = replace(subject.compiler_options(threads), target=target)
    exported = export(subject.source, path, name, subject.request, subject.layout, settings)
    sizes = f"{exported.code_bytes:,} bytes of code and {exported.weight_bytes:,} of weights"
    terminal.line(f"Wrote {' and '.join(map(str, written))} for {target.cpu} ({target.triple}): {sizes}")
