"""`lissom generate`."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from typing import Any

import click

from lissom.api.arguments import Precision
from lissom.cli import options, terminal
from lissom.cli.language import Language
from lissom.decoding import Decoder, load_decoder
from lissom.decoding.arguments import checked_sampler
from lissom.decoding.folders import ModelFolder
from lissom.errors import InputError, ModelError


@click.command()
@click.argument("source", metavar="MODEL")
@click.argument("prompt", required=False)
@click.option("--max-tokens", type=click.IntRange(min=1), default=1024, metavar="N", help="End a reply at N tokens.")
@click.option("--temperature", type=float, default=0, metavar="T", help="Sample; 0 takes the likeliest token.")
@click.option("--top-p", type=float, metavar="P", help="Sample from the likeliest tokens that make up this share.")
@click.option("--top-k", type=click.IntRange(min=0), metavar="K", help="Sample from the K likeliest tokens.")
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="Sample the same way each time.")
@click.option("--system", metavar="TEXT", help="Start the conversation with this system message.")
@click.option("--raw", is_flag=True, help="Continue the prompt as it is, without the chat template.")
@options.precision
@options.threads
def generate(
    source: str,
    prompt: str | None,
    max_tokens: int,
    system: str | None,
    raw: bool,
    precision: Precision,
    threads: int | None,
    **sampling: Any,
) -> None:
    """Stream a language model's reply, or chat if there is no prompt."""
    try:
        checked_sampler(sampling["temperature"], sampling["top_p"], sampling["top_k"])
    except InputError as error:
        raise click.UsageError(str(error)) from None
    if raw and system is not None:
        raise click.UsageError("--system cannot go with --raw")
    # The model comes first, since a file that is no decoder has no tokenizer either.
    decoder, language = load_decoder(source, threads, precision=precision), Language(ModelFolder.of(source))
    if decoder.inputs:
        raise ModelError(f"the model needs {decoder.inputs[0].name!r} beside the text; use lissom.load_decoder")
    if language.template is None and system is not None:
        raise ModelError("the model has no chat template, so it takes no --system")
    speaker = Speaker(decoder, language, max_tokens, sampling)
    messages = [] if system is None else [{"role": "system", "content": system}]
    for text in _lines() if prompt is None else [prompt]:
        if raw or language.template is None:
            speaker.reply(language.encode(text), is_continuation=True)
        else:
            messages.append({"role": "user", "content": text})
            messages.append({"role": "assistant", "content": speaker.reply(language.encode_chat(messages))})


class Speaker:
    """One stream for all the turns of a conversation."""

    def __init__(self, decoder: Decoder, language: Language, max_tokens: int, sampling: dict[str, Any]) -> None:
        self._language, self._stream, self._context = language, decoder.stream(), decoder.context
        self._max_tokens, self._sampling = max_tokens, sampling
        self._stop = {*decoder.stop_tokens, *language.stop_tokens}

    def reply(self, prompt: list[int], is_continuation: bool = False) -> str:
        """Print and give what follows the prompt. The start that the stream has read already is not read again."""
        if not prompt:
            raise InputError("the prompt is empty")
        stream, pairs = self._stream, zip(self._stream.tokens[0], prompt[:-1], strict=False)
        stream.rewind(next((i for i, (a, b) in enumerate(pairs) if a != b), min(stream.length, len(prompt) - 1)))
        new, start = prompt[stream.length :], time.perf_counter()
        stream.feed([new])
        read = time.perf_counter()
        most = min(self._max_tokens, self._context - stream.length) if self._context else self._max_tokens
        tokens = (int(step[0]) for step in stream.generate(most, stop=self._stop, **self._sampling))
        pieces = []
        for piece in self._language.pieces(
            (x for x in tokens if x not in self._stop), prompt if is_continuation else []
        ):
            terminal.prose(piece)
            pieces.append(piece)
        seconds, count = time.perf_counter() - read, stream.length - len(prompt)
        terminal.prose("\n")
        if stream.length == self._context:
            terminal.notice(f"The model's context of {self._context} tokens is full.")
        terminal.notice(f"Prompt: {_speed(len(new), read - start)}. Reply: {_speed(count, seconds)}.")
        return "".join(pieces)


def _speed(tokens: int, seconds: float) -> str:
    return f"{tokens} token{'s' * (tokens != 1)}, {tokens / max(seconds, 1e-9):.1f} tokens/s"


def _lines() -> Iterator[str]:
    """The user's turns, until the input ends."""
    if reconfigure := getattr(sys.stdin, "reconfigure", None):
        reconfigure(errors="replace")
    while True:
        if sys.stdin.isatty():
            click.echo("> ", nl=False, err=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.rstrip("\r\n")
