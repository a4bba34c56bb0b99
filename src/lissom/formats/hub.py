"""Models on the Hugging Face Hub: hf://owner/repo/file, or hf://owner/repo@revision/file."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath
from typing import TypeGuard

from lissom.errors import InputError, ModelError, UnsupportedError
from lissom.formats.sniff import check_location


def is_address(source: object) -> TypeGuard[str]:
    return isinstance(source, str) and source.startswith("hf://")


class Download:
    """A model's own file, fetched or found in huggingface_hub's cache."""

    def __init__(self, address: str) -> None:
        parts = re.fullmatch(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?/(.*[^/])", address)
        if not parts or ".." in PurePosixPath(parts[3]).parts:
            raise InputError(f"a model on the Hub is named hf://owner/repo/file, not {address!r}")
        self._repo, self._file = parts[1], PurePosixPath(parts[3])
        self.path = self._fetch(self._file, parts[2])

    def beside(self, location: str) -> Path:
        """Fetch a data file from the model's commit. huggingface_hub names the download folder after that commit."""
        check_location(location)
        return self._fetch(self._file.parent / location, self.path.parents[len(self._file.parts) - 1].name)

    def _fetch(self, file: PurePosixPath, revision: str | None) -> Path:
        try:
            from huggingface_hub import hf_hub_download
        except ImportError:
            raise UnsupportedError("hf:// needs the hub extra: pip install huggingface_hub") from None
        try:
            return Path(hf_hub_download(self._repo, str(file), revision=revision))
        except Exception as error:  # Those of its HTTP client, which changes between releases, come through too.
            raise ModelError(f"cannot fetch hf://{self._repo}/{file}: {error}") from error
