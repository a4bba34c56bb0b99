"""Models on the Hugging Face Hub, by huggingface_hub's addresses: hf://[models/]owner/repo[@revision]/file."""

from __future__ import annotations

from functools import partial
from pathlib import Path, PurePosixPath
from typing import TypeGuard

from lissom.errors import InputError, ModelError, UnsupportedError
from lissom.formats.sniff import check_location


def is_address(source: object) -> TypeGuard[str]:
    return isinstance(source, str) and source.startswith("hf://")


class Download:
    """A model's own file, fetched or found in huggingface_hub's cache."""

    def __init__(self, address: str) -> None:
        try:
            from huggingface_hub import hf_hub_download, parse_hf_uri
        except ImportError:
            raise UnsupportedError("hf:// needs the hub extra: pip install 'huggingface_hub>=1.13'") from None
        advice = f"a model on the Hub is named hf://owner/repo/file, not {address!r}"
        try:
            uri = parse_hf_uri(address)
        except ValueError as error:
            raise InputError(f"{advice} ({error})") from None
        self._address, self._file = address, PurePosixPath(uri.path_in_repo)
        if uri.type == "bucket" or not self._file.parts or address.endswith("/") or ".." in self._file.parts:
            raise InputError(advice)
        self._download = partial(hf_hub_download, uri.id, repo_type=uri.type)
        self.path = self._fetch(self._file, uri.revision)

    def beside(self, location: str) -> Path:
        """Fetch a data file from the model's commit. huggingface_hub names the download folder after that commit."""
        check_location(location)
        return self._fetch(self._file.parent / location, self.path.parents[len(self._file.parts) - 1].name)

    def _fetch(self, file: PurePosixPath, revision: str | None) -> Path:
        try:
            return Path(self._download(str(file), revision=revision))
        except Exception as error:  # Those of its HTTP client, which changes between releases, come through too.
            what = self._address if file == self._file else f"{file} for {self._address}"
            raise ModelError(f"cannot fetch {what}: {error}") from error
