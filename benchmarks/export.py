"""An exported model in examples/run_model.c against `lissom.load`: python -m benchmarks.export --help"""

import ast
import re
import subprocess
import tempfile
import time
from pathlib import Path

import click
import numpy as np

import lissom
from benchmarks import zoo
from benchmarks.results import describe_hardware
from lissom.cli.timing import take_turn
from lissom.compiler import Options
from lissom.export import export
from lissom.formats.request import Request

EXAMPLE = Path(__file__).parents[1] / "examples/run_model.c"
# Float, sparse, int8 and symbolic; small and large.
MODELS = ("tiny_resnet8", "resnet18", "pose_detection", "minilm_p70", "mobilenet_v2_int8", "minilm")


class Pair:
    """A zoo model as a C program in `folder`, and as loaded."""

    def __init__(self, name: str, folder: Path, threads: int = 1) -> None:
        self.folder, self.feeds, path = folder, zoo.feeds(name), zoo.path(name)
        # The ranks of its tensors hang on the sizes.
        shapes = {key: array.shape for key, array in self.feeds.items()} if name == "silero_vad" else {}
        request, layout, start = Request(shapes), lissom.CpuLayout.NO_CONVERSION_ON_CPU, time.perf_counter()
        exported = export(path, folder / "net.o", None, request, layout, Options(threads))
        self.export_seconds, self.code_bytes = time.perf_counter() - start, exported.code_bytes
        del exported
        subprocess.run(["cc", "-O2", "-I.", EXAMPLE, "net.o", "-pthread", "-o", "example"], cwd=folder, check=True)
        self.model = lissom.load(path, threads=threads, shapes=shapes)
        self.files = []
        for number, x in enumerate(self.model.inputs):
            self.feeds[x.name].tofile(folder / f"in{number}")
            self.files.append(f"in{number}:{'x'.join(map(str, self.feeds[x.name].shape))}".rstrip(":"))
        self.files += [f"out{number}" for number in range(len(self.model.outputs))]

    def run_in_c(self, runs: int = 1) -> str:
        command = ["./example", "-n", str(runs), *self.files]
        return subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.PIPE, text=True).stdout

    def agree(self) -> bool:
        """Whether both give the same shapes and bits."""
        shapes = map(ast.literal_eval, re.findall(r"output \d+: (.*)", self.run_in_c()))
        answers: list[np.ndarray] = list(self.model.run(self.feeds).values())
        return all(
            tuple(shape) == answer.shape and (self.folder / f"out{number}").read_bytes() == answer.tobytes()
            for number, (shape, answer) in enumerate(zip(shapes, answers, strict=True))
        )

    def fastest(self, rounds: int, seconds: float) -> tuple[float, float]:
        """The milliseconds of the fastest run from Python and from C, which take turns of equally many runs."""
        loaded, in_c = [], []
        for _ in range(rounds):
            latencies = take_turn(lambda: self.model.run(self.feeds), seconds)
            loaded.append(min(latencies))
            in_c.append(float(self.run_in_c(len(latencies) + 1).split()[-2]))
        return 1e3 * min(loaded), 1e3 * min(in_c)


@click.command(context_settings={"show_default": True})
@click.argument("models", nargs=-1)
@click.option("--threads", type=click.IntRange(min=1), default=1)
@click.option("--rounds", type=click.IntRange(min=1), default=6, help="Turns that each side gets.")
@click.option("--seconds", type=click.FloatRange(min=0), default=0.3, help="Length of a turn; 3 calls at least.")
def main(models: tuple[str, ...], threads: int, rounds: int, seconds: float) -> None:
    """Time zoo models, or groups of them, from C and from Python."""
    click.echo(f"{describe_hardware()}; threads: {threads}\n")
    click.echo("| Model | Export, s | Code, KB | `lissom.load`, ms | C, ms | Time in C over Python's |")
    click.echo("|---|--:|--:|--:|--:|--:|")
    for name in zoo.names(*models) if models else MODELS:
        with tempfile.TemporaryDirectory() as folder:
            pair = Pair(name, Path(folder), threads)
            if not pair.agree():
                raise click.ClickException(f"{name} gives other bits in C")
            loaded, in_c = pair.fastest(rounds, seconds)
        sizes = f"{pair.export_seconds:.1f} | {pair.code_bytes / 1000:.0f}"
        click.echo(f"| {name} | {sizes} | {loaded:.3f} | {in_c:.3f} | {in_c / loaded:.2f}x |")


if __name__ == "__main__":
    main()
