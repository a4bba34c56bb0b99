"""A model behind the interface of `onnxruntime.InferenceSession`."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

from lissom import model
from lissom.compat import load_options
from lissom.compat.onnxruntime import descriptions, weights
from lissom.compat.onnxruntime.binding import IOBinding
from lissom.compat.onnxruntime.descriptions import CPU, ModelMetadata, NodeArg
from lissom.compat.onnxruntime.devices import OrtMemoryInfo, cpu_memory
from lissom.compat.onnxruntime.errors import BadCallError, Fail, NoSuchFile, translated
from lissom.compat.onnxruntime.options import RunOptions, SessionOptions
from lissom.compat.onnxruntime.trace import Trace
from lissom.compat.onnxruntime.values import OrtValue, content
from lissom.errors import LissomError, StoppedError
from lissom.formats import hub
from lissom.runtime.watch import Watch
from lissom.system import usable_cores

# The options of `lissom.load` that `install` was last given.
installed: dict[str, Any] = {}

_Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None
_ProviderOptions = Sequence[Mapping[str, Any]] | None
_Names = Sequence[str] | None


class InferenceSession:
    """A loaded model. Libraries subclass this and read its private attributes, so those keep ONNX Runtime's names."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: _Providers = None,
        provider_options: _ProviderOptions = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        given = os.fspath(path_or_bytes)
        self._model_path = path = None if isinstance(given, bytes) else given
        if path is not None and not hub.is_address(path) and not os.path.exists(path):
            raise NoSuchFile(f"there is no file {path}")
        self._sess_options = options = sess_options or SessionOptions()
        self._providers = [CPU]
        self._provider_options: dict[str, dict[str, str]] = {CPU: {}}
        _check_providers(providers, provider_options)
        if options.optimized_model_filepath:
            warnings.warn("Lissom ignores optimized_model_filepath, and writes no such file", stacklevel=2)
        self._trace = trace = Trace(options.profile_file_prefix) if options.enable_profiling else None
        self._profiling_start_time_ns = trace.start_ns if trace else 0
        chosen = load_options.overridden(installed, options._for_load())
        try:
            with trace.span("session_initialization") if trace else nullcontext():
                self._sess = model.load(weights.source_for(given, options), **chosen)
            header = model.header(self._sess)
        except LissomError as error:
            raise translated(error) from None
        if any(chosen.get(name) for name in ("shapes", "values", "outputs", "layout")):
            header = descriptions.as_loaded(self._sess, header, chosen.get("values", ()))
        self._model_meta = ModelMetadata(header)
        self._inputs_meta = descriptions.inputs(header["inputs"], options._sizes)
        self._overridable_initializers = descriptions.inputs(header["overridable"], options._sizes)
        self._outputs_meta = descriptions.outputs(self._sess, header, options._sizes)
        self._all_outputs = [x.name for x in self._outputs_meta]
        self._absent_inputs = {x.name: None for x in self._inputs_meta if x.type.startswith("optional")}
        self._takes_only_tensors = all(x.type.startswith("tensor") for x in self._inputs_meta)

    def run(
        self, output_names: _Names, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        return self._results(output_names, input_feed, run_options)

    def run_with_ort_values(
        self, output_names: _Names, input_dict_ort_values: Mapping[str, OrtValue], run_options: RunOptions | None = None
    ) -> list[OrtValue]:
        return list(map(OrtValue, self._results(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: _Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        def work(feeds: Mapping[str, Any]) -> None:
            try:
                results, complaint = self._results(output_names, feeds, run_options), ""
            except Exception as error:
                results, complaint = [], str(error) or repr(error)
            try:
                callback(results, user_data, complaint)
            except Exception:
                # The pool would keep it in a future that nobody reads.
                sys.excepthook(*sys.exc_info())

        _async_pool(os.getpid()).submit(work, dict(input_feed))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(self, run_options)

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [cpu_memory() for _ in self._inputs_meta]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [cpu_memory() for _ in self._outputs_meta]

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(self, providers: _Providers = None, provider_options: _ProviderOptions = None) -> None:
        _check_providers(providers, provider_options)

    def disable_fallback(self) -> None:
        """There is one provider, so none to fall back on."""

    def enable_fallback(self) -> None:
        """There is one provider, so none to fall back on."""

    def end_profiling(self) -> str:
        """Write the profile, and give its file's name; or "" if none is being taken."""
        trace, self._trace = self._trace, None
        if trace is None:
            return ""
        trace.write()
        return trace.name

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def _results(
        self,
        names: _Names,
        feeds: Mapping[str, Any],
        run_options: RunOptions | None,
        updates: Mapping[str, str] | None = None,
    ) -> list[Any]:
        if not self._takes_only_tensors:
            feeds = self._absent_inputs | {name: content(feed) for name, feed in feeds.items()}
        try:
            loaded = model.updating(self._sess, updates) if updates else self._sess
            if (trace := self._trace) is None and run_options is None:
                results = loaded.run(feeds)
            else:
                plain = Watch(stop=run_options._stop if run_options else None)
                with trace.run(plain) if trace else nullcontext(plain) as watch:
                    results = model.run_watched(loaded, feeds, watch)
        except StoppedError:
            raise Fail("the run options have terminate set") from None
        except LissomError as error:
            # ONNX Runtime passes over a None, whatever its name.
            given = feeds if isinstance(feeds, Mapping) else {}
            if stray := [name for name, feed in given.items() if feed is None and name not in self._absent_inputs]:
                return self._results(
                    names, {name: given[name] for name in given if name not in stray}, run_options, updates
                )
            raise translated(error) from None
        try:
            return [results[name] for name in names or (() if updates else self._all_outputs)]
        except KeyError as error:
            raise BadCallError(f"the model has no output {error}; it has {', '.join(map(repr, results))}") from None


@lru_cache(1)
def _async_pool(process: int) -> Executor:
    """The threads that serve `run_async`. A forked child has none of its parent's, and so gets a pool of its own."""
    return ThreadPoolExecutor(max(usable_cores(), 2), "run_async")


def _check_providers(providers: _Providers, options: _ProviderOptions) -> None:
    if providers is None:
        return
    listed = [providers] if isinstance(providers, str) else providers
    names = [x[0] if isinstance(x, tuple | list) and len(x) == 2 else x for x in listed]
    if not all(isinstance(name, str) for name in names):
        raise BadCallError(f"each provider must be a name or a (name, options) pair, unlike in {providers!r}")
    if options is not None and len(options) != len(names):
        raise BadCallError(f"there are {len(names)} providers, but {len(options)} provider_options")
    if others := [str(name) for name in names if name != CPU]:
        warnings.warn(f"Lissom has no {' or '.join(others)}, so the model runs on the CPU", stacklevel=3)
