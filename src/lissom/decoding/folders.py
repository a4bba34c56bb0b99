"""A decoder's folder, on disk or on the Hub: which file is the model, and what its configuration says."""

from __future__ import annotations

import contextlib
import json
import os
import posixpath
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lissom.errors import InputError, ModelError
from lissom.formats import hub
from lissom.formats.sniff import HEAD_BYTES, check_location, contents, sniff

# optimum's two files for one decoder: the first call has no cache to read.
PAIR = "decoder_model.onnx", "decoder_with_past_model.onnx"
# The best first. A merged file holds the weights of both calls once.
MODEL_NAMES = "model.onnx", "decoder_model_merged.onnx", PAIR[1]
# Other engines' models, which `sniff` refuses with advice.
FOREIGN_SUFFIXES = ".gguf", ".safetensors", ".xml"
# An address with none of these is a folder.
SUFFIXES = ".onnx", ".tflite", *FOREIGN_SUFFIXES
# What config.json calls the context, from one architecture to the next.
CONTEXT_KEYS = "max_target_positions", "max_position_embeddings", "n_positions", "max_seq_len"


@dataclass(frozen=True)
class ModelFolder:
    # A path or an address. A model from memory has none.
    place: str | None
    # The model's file, if the caller chose it.
    chosen: str | None = None

    @classmethod
    def of(cls, source: Any) -> ModelFolder:
        if hub.is_address(source):
            return cls(*posixpath.split(source)) if source.endswith(SUFFIXES) else cls(source.rstrip("/"))
        if not isinstance(source, str | os.PathLike):
            return cls(None)
        path = Path(source).absolute()
        return cls(str(path)) if os.path.isdir(path) else cls(str(path.parent), path.name)

    def models(self) -> list[str]:
        """The decoder's file, or the two files for its first and its later calls."""
        name = self.chosen or self._model_name()
        is_pair = posixpath.basename(name) in PAIR
        names = [posixpath.join(posixpath.dirname(name), x) for x in PAIR] if is_pair else []
        return [f"{self.place}/{x}" for x in (names if names and all(map(self._file, names)) else [name])]

    def find(self, name: str) -> Path | None:
        """A file beside the model. Repositories keep their models in onnx/, and the rest above it."""
        if (found := self._file(name)) or self.place is None:
            return found
        above, last = os.path.split(self.place)
        # The end of an address may be a repository's name or a revision's, with nothing above it.
        with contextlib.suppress(InputError):
            return ModelFolder(above)._file(name) if last == "onnx" else None
        return None

    def settings(self, name: str) -> dict[str, Any]:
        """The object in a JSON file, or an empty one if there is no such file."""
        if not (path := self.find(name)):
            return {}
        try:
            found = json.loads(contents(path))
        except (ValueError, RecursionError) as error:
            raise ModelError(f"{path} is not JSON: {error}") from None
        return found if isinstance(found, dict) else {}

    @cached_property
    def genai(self) -> dict[str, Any]:
        """What onnxruntime-genai's configuration says of the model."""
        return section(self.settings("genai_config.json"), "model")

    @cached_property
    def config(self) -> dict[str, Any]:
        """What transformers' configuration says of it."""
        config = self.settings("config.json")
        return config | section(config, "text_config")

    def rescales(self) -> bool:
        """Whether the model's rotary embedding hangs on the length of the text."""
        rope = section(self.config, "rope_scaling") | section(self.config, "rope_parameters")
        return rope.get("rope_type", rope.get("type")) in ("longrope", "su", "dynamic")

    def context(self) -> int | None:
        stated = self.genai.get("context_length"), *map(self.config.get, CONTEXT_KEYS)
        return next((x for x in stated if type(x) is int and x > 0), None)

    def stop_tokens(self) -> tuple[int, ...]:
        configs = self.genai, self.settings("generation_config.json"), self.config
        stated = next((x for config in configs if (x := config.get("eos_token_id")) is not None), None)
        return tuple(x for x in (stated if isinstance(stated, list) else [stated]) if type(x) is int and x >= 0)

    def _model_name(self) -> str:
        if isinstance(name := section(self.genai, "decoder").get("filename"), str):
            check_location(name)
            return name
        for name in (*MODEL_NAMES, *(f"onnx/{x}" for x in MODEL_NAMES)):
            if self._file(name):
                return name
        names = sorted(path.name for path in Path(str(self.place)).glob("*.onnx"))
        for path in () if names else sorted(Path(str(self.place)).glob("*")):
            if path.suffix in FOREIGN_SUFFIXES:
                sniff(contents(path, HEAD_BYTES), str(path))
        if len(names) != 1:
            advice = f"name one of {', '.join(names)}" if names else "name the model's file"
            raise ModelError(f"{self.place} has none of {', '.join(MODEL_NAMES)}; {advice}")
        return names[0]

    def _file(self, name: str) -> Path | None:
        if hub.is_address(self.place):
            with contextlib.suppress(ModelError):
                return hub.Download(f"{self.place}/{name}").path
        elif self.place and os.path.isfile(path := Path(self.place, name)):
            return path
        return None


def section(settings: dict[str, Any], key: str) -> dict[str, Any]:
    return found if isinstance(found := settings.get(key), dict) else {}
