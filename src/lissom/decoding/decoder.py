"""Loading a decoder."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal

from lissom.api.arguments import Precision, checked_shapes, checked_values, is_half
from lissom.cache.folder import Folder
from lissom.decoding.arguments import checked_count
from lissom.decoding.cache import KeyValueCache
from lissom.decoding.conventions import Roles, find_roles
from lissom.decoding.folders import ModelFolder, section
from lissom.decoding.network import Network
from lissom.decoding.stream import Stream
from lissom.errors import LissomError, UnsupportedError
from lissom.formats.request import Request
from lissom.ir.layout import CpuLayout
from lissom.loading.loader import Loader, LoadOptions, Use, checked_use, folder_for
from lissom.loading.source import FileSource, is_on_disk, onnx_header, open_source
from lissom.loading.specialiser import Shapes
from lissom.runtime import forks, memory
from lissom.runtime.cores import thread_count


class Decoder:
    """A compiled language model, from `load_decoder`. Its streams share its weights, and may run in any threads."""

    def __init__(self, network: Network, context: int | None, stop_tokens: tuple[int, ...]) -> None:
        self._network = network
        # The most tokens in a row, and the tokens that end a text, as far as the model's folder says.
        self.context, self.stop_tokens = context, stop_tokens
        self.vocabulary = network.vocabulary
        # What a stream must be given.
        self.inputs = network.fixed_inputs

    def stream(self, batch: int = 1, inputs: Mapping[str, Any] | None = None) -> Stream:
        """An empty stream of `batch` rows. `inputs` are the model's other inputs, such as an encoder's output."""
        network = self._network
        batch = checked_count("batch", batch, network.batch or 1, network.batch or math.inf)
        fixed = network.checked_inputs({} if inputs is None else inputs, batch)
        return Stream(network, self.context, KeyValueCache(network.entries, batch, self.context), fixed)


def load_decoder(
    source: Any,
    threads: int | None = None,
    *,
    context: int | None = None,
    shapes: Shapes | None = None,
    values: Mapping[str, Any] | None = None,
    sparse: bool = True,
    exact: bool = False,
    precision: Precision = "full",
    fallback: bool = True,
    cache: bool | Literal["require"] | None = None,
) -> Decoder:
    """Compile a language model that has a key-value cache.

    `source` is an ONNX model as `load` takes it, or the folder of one. `context` is the most tokens that a row may
    have, in place of what the folder's configuration says. The other options are those of `load`.
    """
    request = Request(checked_shapes(shapes), checked_values(values), exact=exact)
    half = is_half(precision, exact)
    options = LoadOptions(CpuLayout.NO_CONVERSION_ON_CPU, bool(fallback), bool(sparse), checked_use(cache), half)
    count, folder = thread_count(threads), ModelFolder.of(source)
    context = folder.context() if context is None else checked_count("context", context, 1)
    files, roles = _open(source, folder, options.cache)
    loaders = [Loader(file, options, count, folder_for(options.cache, is_on_disk(source))) for file in files]
    return Decoder(Network(loaders, request, roles), context, folder.stop_tokens())


def is_decoder(source: Any) -> bool:
    """Whether a model keeps to a decoder's conventions, which takes no compiling to tell."""
    try:
        _open(source, ModelFolder.of(source), None)
    except LissomError:
        return False
    return True


def _open(source: Any, folder: ModelFolder, use: Use) -> tuple[list[FileSource], Roles]:
    store = found if isinstance(found := folder_for(use, is_on_disk(source)), Folder) else None
    files, headers = [], []
    for model in folder.models() if folder.place else [source]:
        with forks.delayed(), memory.rarely_collecting():
            file = open_source(model, Request(), store)
            if not isinstance(file, FileSource) or file.is_tflite:
                raise UnsupportedError(f"{file.name} is not a decoder with a key-value cache: it is not an ONNX file")
            files.append(file)
            headers.append(onnx_header(file.model, store))
    decoder = section(folder.genai, "decoder")
    names = section(decoder, "inputs") | section(decoder, "outputs")
    return files, find_roles(files[-1].name, headers, names, folder.rescales())
