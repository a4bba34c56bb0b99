"""RE2's regular expressions, restated for Python's `re`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial

from lissom.errors import UnsupportedError

_NAMED_CLASSES = {
    "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z",
    "[:ascii:]": r"\x00-\x7f",
    "[:blank:]": r"\t ",
    "[:cntrl:]": r"\x00-\x1f\x7f",
    "[:digit:]": "0-9",
    "[:graph:]": "!-~",
    "[:lower:]": "a-z",
    "[:print:]": " -~",
    "[:punct:]": r"!-/:-@\[-`{-~",
    "[:space:]": r"\t-\r ",
    "[:upper:]": "A-Z",
    "[:word:]": "0-9A-Z_a-z",
    "[:xdigit:]": "0-9A-Fa-f",
}
_NAMED = r"\[:\^?[a-z]+:\]"
# An escape, a set in brackets, a count without a lower bound, which RE2 takes as plain text, or the end.
_TOKEN = re.compile(rf"\\.|\[\^?\]?(?:{_NAMED}|\\.|[^\]\\])*+\]|\{{,|\$", re.DOTALL)
_RESPELLED = {r"\z": r"\Z", "{,": r"\{,"}
_WORD = re.compile(r"(\[[\w-]+\]|\\[wd])\+", re.ASCII)
_LEADING_FLAGS = re.compile(r"\(\?[a-z]+\)")


class Longest:
    """Searches that give the longest match at the leftmost place, where Python would give the first that it finds."""

    def __init__(self, pattern: str) -> None:
        self._regex = compiled(pattern)
        skeleton = _TOKEN.sub(lambda token: "^" if token[0] in (r"\b", r"\B", r"\A", r"\z", "$") else "x", pattern)
        # In a row of greedy repeats of single characters, the first match is the longest.
        self._is_greedy = not re.search(r"[(|]|[*+?}]\?", skeleton)
        self._is_never_empty = "^" not in skeleton and not self._regex.match("")
        # For words of ASCII letters, a table that turns all other bytes into spaces. `split` is faster than a search.
        self._blanking = b""
        if _WORD.fullmatch(pattern):
            self._blanking = bytes(x if x < 128 and self._regex.match(chr(x)) else ord(" ") for x in range(256))

    def find_all(self, texts: Iterable[str], shortest: int) -> list[list[str]]:
        """Each text's matches that have at least `shortest` characters."""
        if self._blanking and shortest == 1:
            return [text.encode("utf-8", "surrogatepass").translate(self._blanking).decode().split() for text in texts]
        if self._is_greedy and shortest == 1:
            found = map(self._regex.findall, texts)
            return list(found if self._is_never_empty else map(list, map(partial(filter, None), found)))
        return [[text[a:b] for a, b in self._spans(text, shortest) if b - a >= shortest] for text in texts]

    def split(self, texts: Iterable[str]) -> Iterator[list[str]]:
        """What lies between each text's matches. As in ONNX Runtime, an empty match takes the character after it."""
        return map(self._regex.split if self._is_greedy and self._is_never_empty else self._split, texts)

    def _split(self, text: str) -> list[str]:
        parts, done = [], 0
        for start, end in self._spans(text, 1):
            parts.append(text[done:start])
            done = max(end, start + 1)
        return [*parts, text[done:]]

    def _spans(self, text: str, shortest: int) -> Iterator[tuple[int, int]]:
        """After a match that is too short, the search goes on from its second character."""
        place = 0
        while place <= len(text) and (match := self._regex.search(text, place)):
            start, end = match.span()
            if not self._is_greedy:
                # One character before the match stays, for a word's boundary.
                cut = max(start - 1, 0)
                while longer := _ending_after(self._regex.pattern, end - cut).match(text[cut:], start - cut):
                    end = cut + longer.end()
            yield start, end
            place = end if end - start >= shortest else start + 1


@lru_cache(maxsize=1024)
def _ending_after(pattern: str, place: int) -> re.Pattern[str]:
    flags = found[0] if (found := _LEADING_FLAGS.match(pattern)) else ""
    return re.compile(rf"{flags}(?:{pattern.removeprefix(flags)})(?<=[\s\S]{{{place + 1}}})")


def compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(_TOKEN.sub(_restated, pattern))
    except (re.error, KeyError) as error:
        raise UnsupportedError(f"the pattern {pattern!r} is not supported: {error}") from None


def _restated(match: re.Match[str]) -> str:
    token = re.sub(_NAMED, lambda name: _NAMED_CLASSES[name[0]], match[0])
    if token == "$":
        # Python's also matches before a last line break, which RE2's does only in multi-line mode.
        return token if re.search(r"\(\?[a-z]*m", match.string) else r"\Z"
    # RE2's digits, words and spaces are ASCII.
    return f"(?a:{token})" if re.search(r"\\[dDwWsSbB]", token) else _RESPELLED.get(token, token)
