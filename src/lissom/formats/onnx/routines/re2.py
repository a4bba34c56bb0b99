"""RE2's regular expressions, restated for Python's `re`."""

from __future__ import annotations

import re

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
# An escape, a set in brackets, or a count without a lower bound, which RE2 takes as plain text.
_TOKEN = re.compile(rf"\\.|\[\^?\]?(?:{_NAMED}|\\.|[^\]\\])*+\]|\{{,", re.DOTALL)


def compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(_TOKEN.sub(_restated, pattern))
    except (re.error, KeyError) as error:
        raise UnsupportedError(f"the pattern {pattern!r} is not supported: {error}") from None


def _restated(match: re.Match[str]) -> str:
    token = re.sub(_NAMED, lambda name: _NAMED_CLASSES[name[0]], match[0])
    # RE2's digits, words and spaces are ASCII.
    return f"(?a:{token})" if re.search(r"\\[dDwWsSbB]", token) else {r"\z": r"\Z", "{,": r"\{,"}.get(token, token)
