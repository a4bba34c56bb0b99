"""Time each client from end to end, on both engines in turn, and print a Markdown table."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks.clients.host import ENGINES, hosted, prepared
from benchmarks.clients.jobs import CLIENTS
from lissom.system import usable_cores

HEADINGS = (
    "Client",
    "Work",
    "Lissom",
    "ONNX Runtime",
    "Speed",
    "Start, empty cache",
    "Start, warm cache",
    "Start, ONNX Runtime",
)


def row(name: str, threads: int, rounds: int, folder: Path) -> list[str]:
    client, inputs, cache = CLIENTS[name], prepared(name, folder), folder / "cache"
    # Both engines start twice, so that each finds its files in memory the second time.
    with (
        hosted(name, "onnxruntime", threads, cache, inputs[0]),
        hosted(name, "lissom", threads, cache, inputs[0]) as cold,
    ):
        pass
    with ExitStack() as stack:
        hosts = [stack.enter_context(hosted(name, engine, threads, cache, inputs[0])) for engine in ENGINES]
        turns = [[host.work(inputs) for host in hosts] for _ in range(rounds)]
    ours, theirs = (min(seconds for _, seconds in runs) for runs in zip(*turns, strict=True))
    agrees = client.agree(*(results for results, _ in turns[-1]))
    return [
        client.title + ("" if agrees else " (differs)"),
        client.describe(inputs),
        *(f"{seconds * 1e3:.0f} ms" for seconds in (ours, theirs)),
        f"{theirs / ours:.2f}x",
        *(f"{host.start_seconds:.2f} s" for host in (cold, *hosts)),
    ]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CLIENTS)))
@click.option("--threads", type=click.IntRange(1), default=usable_cores(), help="For clients that leave it open.")
@click.option("--rounds", type=click.IntRange(1), default=5, help="The best counts.")
def main(names: tuple[str, ...], threads: int, rounds: int) -> None:
    """A start runs from before the imports to the end of the first job."""
    click.echo(f"Threads: {threads}, but silero-vad asks for 1.\n")
    click.echo(f"| {' | '.join(HEADINGS)} |\n|---|---|{'--:|' * (len(HEADINGS) - 2)}")
    for name in names or CLIENTS:
        with tempfile.TemporaryDirectory() as folder:
            click.echo(f"| {' | '.join(row(name, threads, rounds, Path(folder)))} |")


if __name__ == "__main__":
    main()
