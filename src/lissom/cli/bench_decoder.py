"""`lissom bench` for decoders, whose speed hangs on how much they have read."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from lissom.cli import terminal
from lissom.cli.inputs import InputFiles, feeds_for
from lissom.cli.profile.limits import Limits, measure_limits
from lissom.cli.profile.page import write_page
from lissom.cli.profile.steps import profile_steps, show_steps
from lissom.cli.subject import Subject
from lissom.cli.terminal import Report, number
from lissom.cli.timing import take_turn
from lissom.decoding import Stream
from lissom.decoding.stream import next_step
from lissom.errors import InputError
from lissom.ir.dtypes import Array

DEFAULT_CONTEXT = 256


def measure(
    subject: Subject,
    files: InputFiles,
    threads: int,
    contexts: Sequence[int],
    seconds: float,
    profile: bool,
    page: Path | None,
) -> Report:
    """Time a prompt of each length, and one more token after it. The profile is that of the last such token."""
    start = time.perf_counter()
    decoder = subject.load_decoder(threads)
    contexts = contexts or [min(DEFAULT_CONTEXT, (decoder.context or DEFAULT_CONTEXT * 2) // 2)]
    if decoder.context is not None and max(contexts) >= decoder.context:
        raise InputError(f"--context must leave room for a token in the model's context of {decoder.context}")
    ids = np.random.default_rng(0).integers(decoder.vocabulary, size=(1, max(*contexts, 2) + 1))
    with feeds_for(decoder.inputs, files.read(decoder.inputs, subject)) as inputs:
        stream = decoder.stream(inputs=inputs)
        _read(stream, 0, ids[:, : min(*contexts, 2)])
        stream.feed(ids[:, -1:])
    report: Report = {"threads": threads, "load_seconds": time.perf_counter() - start, "contexts": []}
    for context in contexts:
        # A long prompt is slow, and steady enough to be timed once.
        prompts = [_read(stream, 0, ids[:, :context])]
        while sum(prompts) < seconds:
            prompts.append(_read(stream, 0, ids[:, :context]))
        tokens = take_turn(partial(_read, stream, context, ids[:, -1:]), seconds)
        prompt, token = statistics.median(prompts), statistics.median(tokens)
        report["contexts"].append({"context": context, "prompt_seconds": prompt, "token_seconds": token})
    if profile or page:
        stream.rewind(contexts[-1])
        limits, (model, feeds) = measure_limits(threads), next_step(stream)
        report |= {"limits": asdict(limits), "profile": profile_steps(model, feeds, limits)}
        if page is not None:
            engine = {"runs": len(tokens), "seconds": {"p50": statistics.median(tokens)}}
            write_page(page, subject.source, feeds, report | {"engines": [engine]})
    return report


def show(report: Report) -> None:
    if "profile" in report:
        show_steps(report["profile"], Limits(**report["limits"]))
    terminal.line(f"Load and first run: {report['load_seconds']:.2f} s. Threads: {report['threads']}.")
    rows = []
    for entry in report["contexts"]:
        context, prompt, token = entry["context"], entry["prompt_seconds"], entry["token_seconds"]
        rows.append([context, number(prompt * 1e3), f"{context / prompt:.1f}", number(token * 1e3), f"{1 / token:.1f}"])
    terminal.table([">Context", ">Prompt ms", ">Prompt tokens/s", ">Next token ms", ">Next tokens/s"], rows)


def _read(stream: Stream, length: int, tokens: Array) -> float:
    """The seconds that these tokens take, after `length` others."""
    stream.rewind(length)
    start = time.perf_counter()
    stream.feed(tokens)
    return time.perf_counter() - start
