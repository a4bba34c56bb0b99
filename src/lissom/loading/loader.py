"""How a model gets its programs: from the cache if they are there, and else from the compiler."""

from __future__ import annotations

import logging
import os
import sys
import warnings
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from lissom import system
from lissom.cache import folder, programs
from lissom.cache.codec import NotDataError
from lissom.cache.folder import Folder, warn_once
from lissom.cache.weights import UnwritableError, WeightStore
from lissom.codegen.target import Target, host
from lissom.errors import FallbackWarning, InputError, LissomError
from lissom.formats.request import Request
from lissom.ir.layout import CpuLayout
from lissom.loading.compiled import Compiled
from lissom.loading.source import FileSource, Source, import_compiler
from lissom.runtime import forks, memory
from lissom.runtime.plan import Plan

if TYPE_CHECKING:
    from lissom.loading.compiling import Writers

log = logging.getLogger("lissom")

# None writes only what came from a file.
Use = bool | Literal["require"] | None


class CacheError(LissomError):
    """An entry that was required is not there, or one that was ordered cannot be made."""


@dataclass(frozen=True)
class LoadOptions:
    """The options of `load` that hold for all of a model's programs."""

    layout: CpuLayout
    fallback: bool
    sparse: bool
    cache: Use
    half: bool = False
    skip_padding: bool = False


@dataclass(frozen=True)
class Loader:
    source: Source
    options: LoadOptions
    threads: int
    # Or why there is none.
    folder: Folder | str
    # The operators that the model's one warning has named.
    _warned_of: list[str] = field(default_factory=list, init=False, compare=False)

    @cached_property
    def weights(self) -> WeightStore:
        if isinstance(self.folder, Folder) and isinstance(self.source, FileSource):
            return WeightStore(self.folder, self.source.digest)
        return WeightStore(None, "")

    def find(self, request: Request) -> Compiled | None:
        """The cache's entry for a request, if it has one."""
        with forks.delayed():
            found = self._look_up(request)
        if isinstance(found, Compiled):
            log.debug("cache hit for %r", self.source.name)
            return found
        if self.options.cache == "require":
            raise CacheError(f"cache='require', but there is no entry for {self.source.name}: {found}")
        if self.options.cache is not False:
            log.info("cache miss for %r: %s", self.source.name, found)
        return None

    def compile(self, request: Request) -> Compiled:
        with forks.delayed():
            try:
                return self._compile(request, host(), self.weights.writer)
            except UnwritableError:
                self.weights.is_full = True
            return self._compile(request, host(), self.weights.writer)

    def save(self, request: Request, compiled: Compiled) -> None:
        """Put an entry into the cache, where that is allowed and possible."""
        if isinstance(self.folder, str) or self.folder.is_read_only:
            return
        try:
            with forks.delayed():
                programs.save(
                    self.folder, self._label(self._key(request), host(), is_portable=False), compiled, compiled.weights
                )
        except NotDataError as error:
            log.info("cannot cache %r: %s", self.source.name, error)
        except OSError as error:
            warn_once(f"cannot write to the cache in {self.folder.path}: {error.strerror}")

    def warn_of_fallback(self, plan: Plan) -> None:
        """Warn of the first program that needs the fallback."""
        if not self._warned_of and (operators := plan.fallbacks):
            self._warned_of.extend(operators)
            message = f"{self.source.name} runs {', '.join(operators)} in Python, by the slow fallback"
            warnings.warn(message, FallbackWarning, stacklevel=_frames_of_ours())

    def warm(self, request: Request, target: Target) -> tuple[str, Compiled]:
        """Make an entry for any machine like the target, and give its file's name."""
        assert isinstance(self.folder, Folder)
        try:
            label = self._label(self._key(request), target, is_portable=True)
            compiled = self._compile(request, target, lambda _: self.weights.writer(may_store=True))
            programs.save(self.folder, label, compiled, compiled.weights)
        except (NotDataError, OSError, UnwritableError) as error:
            raise CacheError(f"cannot write to the cache in {self.folder.path}: {error}") from None
        return label.file, compiled

    def _look_up(self, request: Request) -> Compiled | str:
        if isinstance(self.folder, str):
            return self.folder
        try:
            key = self._key(request)
        except NotDataError as error:
            return str(error)
        # Where nothing better could be kept, a program tuned for another machine beats compiling at every start.
        any_tuning = self.options.cache == "require" or not system.files.can_add_to(self.folder.path)
        found: Compiled | str = programs.find(self.folder, self.weights, key, self.threads, any_tuning)
        return found

    def _key(self, request: Request) -> str:
        if not isinstance(self.source, FileSource):
            raise NotDataError("only files, bytes and protos are cached")
        return programs.key(self.source.digest, request, *astuple(replace(self.options, cache=None)))

    def _label(self, key: str, target: Target, is_portable: bool) -> programs.Label:
        name = programs.file_name(key, target, self.threads)
        return programs.Label(name, self.source.name, target, self.threads, is_portable)

    def _compile(self, request: Request, target: Target, writers: Writers) -> Compiled:
        from lissom.loading import progress

        with memory.rarely_collecting(), progress.showing(self.source.name):
            if isinstance(self.source, FileSource):
                import_compiler(self.source.is_tflite)
            from lissom.compiler import Options
            from lissom.loading.compiling import compile_request

            given = self.options
            options = Options(
                self.threads, request.exact, given.fallback, given.sparse, target, given.half, given.skip_padding
            )
            return compile_request(self.source.readable(), request, given.layout, options, writers)


def _frames_of_ours() -> int:
    """The stack level, for the function that asks, of the first caller outside this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "lissom":
        level, frame = level + 1, frame.f_back
    return level


def checked_use(use: object) -> Use:
    if use is None or isinstance(use, bool):
        return use
    if isinstance(use, str) and use == "require":
        return "require"
    raise InputError(f"cache must be None, True, False or 'require', not {use!r}")


def folder_for(use: Use, is_on_disk: bool) -> Folder | str:
    """The folder to use, or why there is none. Unless asked, it takes nothing of a model that is not on disk."""
    if use is False:
        return "cache=False"
    found = "LISSOM_DEBUG is set" if os.environ.get("LISSOM_DEBUG") else folder.find()
    return found if isinstance(found, str) else replace(found, is_read_only=use is None and not is_on_disk)
