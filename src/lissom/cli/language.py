"""Text into a decoder's tokens and back, by the tokenizer and the chat template in the model's folder."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from lissom.decoding.folders import ModelFolder
from lissom.errors import ModelError, UnsupportedError
from lissom.formats.sniff import contents

# What a tokenizer gives for bytes that are not a whole character.
REPLACEMENT = "\ufffd"
# Training code marks the assistant's words with these tags, which print nothing.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


class Language:
    def __init__(self, folder: ModelFolder) -> None:
        try:
            import jinja2  # noqa: F401
            from tokenizers import Tokenizer
        except ImportError:
            raise UnsupportedError("this needs the generate extra: pip install 'tokenizers<1' jinja2") from None
        if not (path := folder.find("tokenizer.json")):
            raise ModelError(f"there is no tokenizer.json in {folder.place}")
        try:
            self._tokenizer = Tokenizer.from_buffer(contents(path))
        except Exception as error:  # The library has no class of its own.
            raise ModelError(f"{path} is not a tokenizer: {error}") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        config = folder.settings("tokenizer_config.json")
        named = folder.settings("special_tokens_map.json") | config
        spelled = {key: x.get("content") if isinstance(x, dict) else x for key, x in named.items()}
        self._special = {key: x for key, x in spelled.items() if key.endswith("_token") and isinstance(x, str)}
        end = self._tokenizer.token_to_id(self._special.get("eos_token", ""))
        self.stop_tokens: tuple[int, ...] = () if end is None else (end,)
        self.template = _template(folder, config)

    def encode(self, text: str, is_complete: bool = False) -> list[int]:
        """The tokens of a text. One from a template is complete, and any other may get a token that starts it."""
        # Bytes of the command line that are not UTF-8 arrive as surrogates.
        return list(self._tokenizer.encode(text.encode(errors="replace").decode(), None, False, not is_complete).ids)

    def encode_chat(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """The tokens of a conversation, up to where the assistant's next reply begins."""
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        # A template is code from the model's author. These settings and names are those of `transformers`.
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = lambda x, **options: json.dumps(x, **{"ensure_ascii": False, **options})
        jinja.globals |= {"raise_exception": _refuse, "strftime_now": time.strftime}
        source = _GENERATION_TAG.sub(
            lambda tag: tag[1] + ("endif" if tag[2] else "if true") + tag[3], self.template or ""
        )
        try:
            text = jinja.from_string(source).render(self._special, messages=messages, add_generation_prompt=True)
        except Exception as error:
            raise ModelError(f"the chat template fails: {error}") from None
        return self.encode(text, is_complete=True)

    def pieces(self, tokens: Iterable[int], before: Sequence[int] = ()) -> Iterator[str]:
        """The text of tokens as they come, in whole characters. How one is spelled may hang on those `before` it."""
        window, known = list(before), len(before)
        shown = text = self._tokenizer.decode(window)
        for token in tokens:
            window.append(token)
            text = self._tokenizer.decode(window)
            if len(text) > len(shown) and not text.endswith(REPLACEMENT):
                yield text[len(shown) :]
                window, known = window[known:], len(window) - known
                shown = text = self._tokenizer.decode(window)
        yield text[len(shown) :]


def _template(folder: ModelFolder, config: Mapping[str, Any]) -> str | None:
    if path := folder.find("chat_template.jinja"):
        return contents(path).decode(errors="replace")
    found = config.get("chat_template") or folder.settings("chat_template.json").get("chat_template")
    if isinstance(found, list):
        found = next((x.get("template") for x in found if isinstance(x, dict) and x.get("name") == "default"), None)
    return found if isinstance(found, str) else None


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
