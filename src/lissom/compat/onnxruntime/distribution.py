"""An answer for libraries that ask `importlib.metadata` whether ONNX Runtime is installed."""

from __future__ import annotations

import sys
from importlib.metadata import Distribution, DistributionFinder
from pathlib import Path
from typing import Any


class _StandIn(Distribution):
    def __init__(self, version: str) -> None:
        self._text = f"Name: onnxruntime\nVersion: {version}\n"

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Path:
        return Path(__file__).parent / str(path)


class _Finder(DistributionFinder):
    def __init__(self, version: str) -> None:
        self._version = version

    def find_spec(self, *module: Any) -> None:
        return None

    def find_distributions(self, context: DistributionFinder.Context | None = None) -> list[Distribution]:
        return [_StandIn(self._version)] if context and context.name == "onnxruntime" else []


def announce(version: str) -> None:
    """Register the distribution. The finder goes last, so a real installation still answers first."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.append(_Finder(version))
