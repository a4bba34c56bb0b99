"""Race Lissom against ONNX Runtime on a decoder with a key-value cache: python -m benchmarks.decoder --help"""

import statistics
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache

import click

import lissom
from benchmarks import zoo
from benchmarks.greedy import DECODERS, TOKENS, generate
from benchmarks.isolation import fresh_process
from lissom.checking.peers import PEERS
from lissom.cli import terminal
from lissom.cli.timing import wait_until_idle
from lissom.model import programs

PEER = "onnxruntime"
PROFILE_RUNS = 5


@dataclass(frozen=True)
class Turn:
    """One generation. The time of the first token includes reading the prompt."""

    tokens: list[int]
    seconds: list[float]
    compiled_late: int


@click.command(context_settings={"show_default": True})
@click.option("--threads", "thread_counts", type=click.IntRange(min=1), multiple=True, default=(1, 2))
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Generations that each engine gets.")
@click.option("--bits", type=click.Choice(DECODERS), default=32, help="Of a weight; 4 is MatMulNBits.")
@click.option("--profile", is_flag=True, help="Show Lissom's steps for the last token.")
def main(thread_counts: tuple[int, ...], rounds: int, bits: int, profile: bool) -> None:
    """Generate greedily. Fails if the tokens differ, or if Lissom compiles anything after the second."""
    try:
        zoo.path(DECODERS[bits])
    except zoo.ZooError as error:
        raise click.ClickException(str(error)) from None
    rows, sound = [], True
    for threads in thread_counts:
        ours, theirs = race(DECODERS[bits], threads, rounds, profile)
        equal = all(turn.tokens == theirs[0].tokens for turn in ours)
        late = sum(turn.compiled_late for turn in ours)
        sound &= equal and not late
        for phase, tokens in ("prompt", slice(1)), ("later token", slice(1, None)):
            own, peer = (min(statistics.median(turn.seconds[tokens]) for turn in turns) for turns in (ours, theirs))
            rows.append([threads, phase, f"{own * 1e3:.2f}", f"{peer * 1e3:.2f}", f"{peer / own:.2f}x"])
        verdict = "equal" if equal else "DIFFER from"
        terminal.line(
            f"Threads: {threads}. {TOKENS} tokens {verdict} ONNX Runtime's. Compiled after the second: {late}."
        )
    terminal.table([">Threads", "Call", ">Lissom ms", ">ONNX Runtime ms", ">Lissom's speed"], rows)
    terminal.line("A round counts by its median token, an engine by its best round. The bar for later tokens is 1.00x.")
    sys.exit(0 if sound else 1)


def race(name: str, threads: int, rounds: int, profile: bool) -> tuple[list[Turn], list[Turn]]:
    """Lissom's turns and the peer's."""
    turns = {"lissom": [], PEER: []}
    with ExitStack() as stack:
        processes = {engine: stack.enter_context(fresh_process()) for engine in turns}
        order = list(turns)
        for _ in range(rounds):
            for engine in order:
                turns[engine].append(processes[engine].submit(_take_turn, engine, name, threads).result())
            order.reverse()
        if profile:
            terminal.table(
                ["Kernel", ">ms", "Detail", "Source"], processes["lissom"].submit(_profile, name, threads).result()
            )
    return turns["lissom"], turns[PEER]


@cache
def _model(name: str, threads: int) -> lissom.model.Model:
    return lissom.load(zoo.path(name), threads=threads)


@cache
def _peer(name: str, threads: int):
    return PEERS[PEER].load(zoo.path(name), zoo.feeds(name), threads)


def _take_turn(engine: str, name: str, threads: int) -> Turn:
    run = _peer(name, threads) if engine == PEER else _model(name, threads).run
    tokens, seconds, compiled = [], [], []

    def timed(feeds):
        start = time.perf_counter()
        outputs = run(feeds)
        seconds.append(time.perf_counter() - start)
        return outputs

    for (token,), _, _ in generate(timed):
        tokens.append(token)
        compiled.append(set() if engine == PEER else set(programs(_model(name, threads))))
    wait_until_idle()
    return Turn(tokens, seconds, len(set().union(*compiled[2:]) - compiled[1]))


def _profile(name: str, threads: int) -> list[list[str]]:
    model = _model(name, threads)
    *_, (_, feeds, _) = generate(model.run)
    runs = [model.profile(feeds) for _ in range(PROFILE_RUNS)]
    return [
        [
            step.kernel if step.native else f"{step.kernel} (host)",
            f"{statistics.median(again.seconds for again in (step, *repeats)) * 1e3:.3f}",
            step.detail,
            terminal.first_of(step.nodes),
        ]
        for step, *repeats in zip(*runs, strict=True)
    ]


if __name__ == "__main__":
    main()
