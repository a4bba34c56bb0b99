"""Race Lissom on language models: python -m benchmarks.decoder --help"""

import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from pydoc_data.topics import topics

import click
import numpy as np
from scipy.special import log_softmax
from tokenizers import Tokenizer

from benchmarks import zoo
from benchmarks.decoder_engines import WHISPER_PROMPT, GenAI, Lissom, LlamaCpp, Passing, PassingWhisper
from benchmarks.remote import ROOT, Remote
from lissom.cli import terminal

PARTS = "stream", "batch", "passing", "whisper", "greedy", "divergence", "quantised"
OURS, GENAI, RUNTIME, LLAMA, FLASH = "Lissom", "onnxruntime-genai", "ONNX Runtime", "llama.cpp", "llama.cpp, flash"
STREAMS, BEAMS, GREEDY_TOKENS = 8, (1, 5), 64
# How much further from the float model than onnxruntime-genai Lissom may be, on the same file.
MOST_DIVERGENCE = 1.05
# The most that a file from `lissom.quantize` may have of the divergence of the builder's.
MOST_OF_THE_BUILDERS = 0.75
FILES = {OURS: "smol_lissom_int4", "Lissom, the builder's file": "smol_int4"}
# Prose from Python's reference manual.
TEXT = " ".join(" ".join(topics[name] for name in ("execmodel", "objects", "types", "specialnames")).split())


@click.command(context_settings={"show_default": True})
@click.argument("parts", type=click.Choice(PARTS), nargs=-1)
@click.option("--threads", "thread_counts", type=click.IntRange(min=1), multiple=True, default=(1, 2))
@click.option("--depth", "depths", type=click.IntRange(2, 8000), multiple=True, default=(256, 1024, 4096))
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="The turns that each engine gets at each task.")
@click.option("--steps", type=click.IntRange(min=1), default=8, help="The tokens of a turn.")
@click.option("--positions", type=click.IntRange(min=1), default=512, help="The tokens of text for the divergence.")
@click.option("--peers", default=sys.executable, help="A Python with onnxruntime-genai, llama-cpp-python and gguf.")
@click.option("--optimum", default=sys.executable, help="A Python with optimum-onnx, to export Whisper.")
def main(parts: tuple[str, ...], thread_counts: tuple[int, ...], depths: tuple[int, ...], **options) -> None:
    """Time SmolLM2-135M with 4-bit weights and whisper-tiny, and check the results. Fails if those are wrong."""
    race, parts = Race(sorted(set(depths)), **options), parts or PARTS
    for threads in thread_counts:
        for part in (race.stream, race.batch, race.passing, race.whisper, race.quantised):
            if part.__name__ in parts:
                part(threads)
    if race.times:
        race.show()
    checks = [part(max(thread_counts)) for part in (race.greedy, race.divergence) if part.__name__ in parts]
    if "quantised" in parts:
        checks.append(race.quantised_divergence(max(thread_counts)))
    sys.exit(0 if all(checks) else 1)


@dataclass
class Race:
    depths: list[int]
    rounds: int
    steps: int
    positions: int
    peers: str
    optimum: str
    # Each engine's seconds, by the task and the threads.
    times: dict[tuple[str, int], dict[str, float]] = field(default_factory=dict)

    def stream(self, threads: int) -> None:
        with self._engines(threads, self._generators(self.depths[-1] + self.steps + 2)) as engines:
            prompt = [self._text(self.depths[0])]
            self._time(f"Prompt of {self.depths[0]:,}", threads, engines, "time_prompt", prompt)
            # Each context is filled once, and then cut back.
            for engine in engines.values():
                engine("time_prompt", [self._text(self.depths[-1])])
            for depth in reversed(self.depths):
                self._time(f"Token at {depth:,}", threads, engines, "time_steps", self.steps, depth)

    def batch(self, threads: int) -> None:
        depth = self.depths[0]
        entries = self._generators(depth + self.rounds * (self.steps + 1) + 1, with_llama=False)
        with self._engines(threads, entries) as engines:
            for engine in engines.values():
                engine("time_prompt", np.reshape(self._text(STREAMS * depth), (STREAMS, depth)).tolist())
            # onnxruntime-genai cannot rewind a batch, so both go on from turn to turn.
            self._time(f"{STREAMS} streams at {depth:,}", threads, engines, "time_steps", self.steps)

    def passing(self, threads: int) -> None:
        path = self._file("smol_int4")
        entries = {name: (Passing, {"path": path, "is_lissom": name == OURS}) for name in (OURS, RUNTIME)}
        with self._engines(threads, entries) as engines:
            for depth in self.depths:
                self._time(f"model.run at {depth:,}", threads, engines, "time_steps", self.steps, depth)

    def whisper(self, threads: int) -> None:
        options = {"path": self._file("whisper")}
        with self._engines(threads, {OURS: (Lissom, options), RUNTIME: (PassingWhisper, options)}) as engines:
            for beams in BEAMS:
                for engine in engines.values():
                    engine("time_prompt", [WHISPER_PROMPT] * beams)
                self._time(f"Whisper step, {beams} beam{'s' * (beams > 1)}", threads, engines, "time_steps", self.steps)

    def quantised(self, threads: int) -> None:
        entries = {name: (Lissom, {"path": self._file(file)}) for name, file in FILES.items()}
        with self._engines(threads, entries) as engines:
            depth = self.depths[0]
            self._time(f"Quantised here, prompt of {depth:,}", threads, engines, "time_prompt", [self._text(depth)])
            self._time(f"Quantised here, token at {depth:,}", threads, engines, "time_steps", self.steps, depth)

    def greedy(self, threads: int) -> bool:
        options = {"path": self._file("smol_fp32")}
        with self._engines(threads, {OURS: (Lissom, options), RUNTIME: (Passing, options)}) as engines:
            ours, theirs = (engines[name]("greedy", self._text(32), GREEDY_TOKENS) for name in (OURS, RUNTIME))
        terminal.line(
            f"In float32, {GREEDY_TOKENS} greedy tokens {'equal' if ours == theirs else 'DIFFER from'} {RUNTIME}'s."
        )
        return ours == theirs

    def divergence(self, threads: int) -> bool:
        nats = self._divergences(threads, self._generators(self.positions + 1))
        terminal.table(
            ["4-bit weights", ">KL divergence from float32"], [[name, f"{x:.4f}"] for name, x in nats.items()]
        )
        return GENAI not in nats or nats[OURS] <= MOST_DIVERGENCE * nats[GENAI]

    def quantised_divergence(self, threads: int) -> bool:
        entries = {name: (Lissom, {"path": self._file(file)}) for name, file in FILES.items()}
        entries[RUNTIME] = Passing, entries[OURS][1]
        nats, rows = self._divergences(threads, entries), []
        for name, (_, options) in entries.items():
            size = sum(file.stat().st_size for file in options["path"].glob("model.onnx*"))
            rows.append([name, options["path"].name, f"{size:,}", f"{nats[name]:.4f}"])
        terminal.table(["Engine", "File", ">Bytes", ">KL divergence from float32"], rows)
        ours, builders = (nats[name] for name in FILES)
        return max(ours, nats[RUNTIME]) <= MOST_OF_THE_BUILDERS * builders

    def show(self) -> None:
        names, rows = [*dict.fromkeys(name for times in self.times.values() for name in times)], []
        for (task, threads), times in self.times.items():
            peers = [seconds for name, seconds in times.items() if name != OURS]
            cells = [f"{times[name] * 1e3:.2f}" if name in times else "" for name in names]
            rows.append([task, threads, *cells, f"{min(peers) / times[OURS]:.2f}x" if peers else ""])
        terminal.table(["Milliseconds", ">Threads", *(f">{name}" for name in names), ">Lissom's speed"], rows)

    def _divergences(self, threads: int, entries: dict[str, tuple[type, dict]]) -> dict[str, float]:
        text = self._text(self.positions)
        with self._engines(threads, {RUNTIME: (Passing, {"path": self._file("smol_fp32")})}) as engines:
            truth = log_softmax(engines[RUNTIME]("follow", text).astype(float), axis=1)
        with self._engines(threads, entries) as engines:
            guesses = ((name, log_softmax(x("follow", text).astype(float), axis=1)) for name, x in engines.items())
            return {name: (np.exp(truth) * (truth - guess)).sum(axis=1).mean() for name, guess in guesses}

    def _time(self, task: str, threads: int, engines: dict[str, Remote], *request) -> None:
        """Engines take turns, in an order that reverses. A turn counts by its median, an engine by its best turn."""
        turns, order = {name: [] for name in engines}, list(engines)
        for _ in range(self.rounds):
            for name in order:
                turns[name].append(statistics.median(engines[name](*request)))
            order.reverse()
        self.times[task, threads] = times = {name: min(seconds) for name, seconds in turns.items()}
        terminal.notice(f"{task}, threads {threads}: " + "; ".join(f"{x} {s * 1e3:.2f} ms" for x, s in times.items()))

    def _generators(self, capacity: int, with_llama: bool = True) -> dict[str, tuple[type, dict]]:
        path = self._file("smol_int4")
        entries = {OURS: (Lissom, {"path": path}), GENAI: (GenAI, {"path": path, "capacity": capacity})}
        if with_llama and (gguf := self._file("smol_q4_0.gguf", is_needed=False)):
            entries |= {
                x: (LlamaCpp, {"path": gguf, "capacity": capacity, "flash": x == FLASH}) for x in (LLAMA, FLASH)
            }
        return entries

    @contextmanager
    def _engines(self, threads: int, entries: dict[str, tuple[type, dict]]) -> Iterator[dict[str, Remote]]:
        with ExitStack() as stack:
            engines = {}
            for name, (kind, options) in entries.items():
                python = sys.executable if kind in (Lissom, Passing, PassingWhisper) else self.peers
                try:
                    engines[name] = stack.enter_context(closing(Remote(python, kind, threads, **options)))
                except ModuleNotFoundError as missing:
                    terminal.notice(f"Skipped {name}: {missing}")
            yield engines

    def _file(self, name: str, is_needed: bool = True) -> Path | None:
        """A model's file or folder in the zoo, which is made on first use."""
        if not (path := zoo.home() / "decoders" / name).exists():
            python = {"whisper": self.optimum, FILES[OURS]: sys.executable}.get(name, self.peers)
            if name == FILES[OURS]:
                self._file("smol_fp32")
            subprocess.run([python, "-m", "benchmarks.decoder_files", name, path], cwd=ROOT, stdout=sys.stderr)
        if not path.exists() and is_needed:
            raise click.ClickException(f"cannot make {path}; see --peers and --optimum")
        return path if path.exists() else None

    def _text(self, count: int) -> list[int]:
        tokenizer = Tokenizer.from_file(str(self._file("smol_int4") / "tokenizer.json"))
        return np.resize(tokenizer.encode(TEXT).ids, count).tolist()


if __name__ == "__main__":
    main()
