"""The programs of one model: one for all calls where that is possible, and others for particular values or sizes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

from lissom.cache.build import Build, Needs
from lissom.cache.recipe import Recipe
from lissom.errors import InputError, LissomError, ModelError, UnsupportedError
from lissom.formats.request import Request
from lissom.ir import dims
from lissom.ir.dtypes import Array
from lissom.ir.guards import GuardError
from lissom.outcomes import Outcome
from lissom.runtime import forks
from lissom.runtime.pool import pool
from lissom.runtime.program import Program, StepProfile
from lissom.runtime.workspaces import Outliers

# Programs kept for particular values or sizes. The one used longest ago makes room for a new one.
MOST_SPECIALISATIONS = 32

Shapes = Mapping[str, Sequence[int | None]]
Call = Callable[[Program, Mapping[str, Array], list[StepProfile] | None], dict[str, Array]]


class Specialiser:
    def __init__(self, recipe: Recipe, request: Request) -> None:
        self.recipe, self.request = recipe, request
        self._lock, self._outliers = forks.lock(), Outliers()
        self._specialised: dict[tuple[Hashable, Hashable], Program] = {}
        # Programs that leave pinned shapes open, by the pinned values and the sizes that are 0 or 1.
        self._shared: dict[Hashable, dict[Program, Outcome]] = {}
        # The inputs whose values, and whose shapes, decide the structure of the graph.
        self._pinned_values: set[str] = set()
        self._pinned_shapes: set[str] = set()
        if (build := recipe.find(request)) is None:
            recipe.save(request, build := recipe.compile(request))
        self.interface = build.interface
        self._general = self._loaded(build)

    def dispatch(self, call: Call, arrays: dict[str, Array], profile: list[StepProfile] | None) -> dict[str, Array]:
        """Make a call with the program that fits its checked inputs."""
        try:
            return call(self._general or self._program_for(arrays, {}), arrays, profile)
        except GuardError as error:
            failure = error
        stretches = self.request.stretch
        # The code assumed something about the sizes. Most often it is enough to know which of them are 1.
        ones = {name: _ones(arrays[name]) for name in self.interface.inputs}
        for shapes in (ones, {name: arrays[name].shape for name in self.interface.inputs}):
            if not failure.can_recompile:
                break
            try:
                return call(self._program_for(arrays, shapes), arrays, profile)
            except GuardError as error:
                failure = error
        if failure.can_recompile and not stretches:
            # Every input size was known, so the 1 comes from the data.
            with self._lock:
                self.request = replace(self.request, stretch=True)
                self._specialised.clear()
            return self.dispatch(call, arrays, profile)
        raise InputError(f"{failure} (inputs: {_show_shapes(arrays)})") from None

    def compiled(self) -> list[Program]:
        return [*filter(None, [self._general]), *dict.fromkeys(self._specialised.values())]

    def _program_for(self, arrays: Mapping[str, Array], shapes: Shapes) -> Program:
        with self._lock:
            while True:
                values = {name: arrays[name] for name in sorted(self._pinned_values)}
                fixed = {**shapes, **{name: arrays[name].shape for name in sorted(self._pinned_shapes)}}
                key = (
                    tuple((name, array.shape, array.tobytes()) for name, array in values.items()),
                    tuple((name, tuple(shape)) for name, shape in fixed.items()),
                )
                try:
                    program = (
                        self._specialised.pop(key, None)
                        or (None if shapes else self._shared_program(key[0], values, arrays))
                        or self._loaded(self._build(values, fixed, {}))
                    )
                except ModelError as error:
                    raise InputError(f"{error} (inputs: {_show_shapes(arrays)})") from None
                if program is None:
                    continue
                self._specialised[key] = program
                if len(self._specialised) > MOST_SPECIALISATIONS:
                    del self._specialised[next(iter(self._specialised))]
                return program

    def _shared_program(
        self, values_key: Hashable, values: Mapping[str, Array], arrays: Mapping[str, Array]
    ) -> Program | None:
        """A program for all the shapes that branch like these. The first gets its own: most callers keep to it."""
        if not self._pinned_shapes or not any(key[0] == values_key for key in self._specialised):
            return None
        ones = {name: _ones(arrays[name]) for name in sorted(self._pinned_shapes)}
        shared = self._shared.setdefault((values_key, *ones.items()), {})
        if len(self._shared) > MOST_SPECIALISATIONS:
            del self._shared[next(iter(self._shared))]
        for program, outcome in shared.items():
            if outcome.admits(arrays):
                return program
        # The structure may hang on the shapes in other ways too. If so, or if they are wrong, fixing them will tell.
        with contextlib.suppress(LissomError):
            if len(shared) < MOST_SPECIALISATIONS:
                build = self._build(values, ones, {name: arrays[name].shape for name in ones})
                if build.outcome and build.outcome.admits(arrays) and (new := self._loaded(build)):
                    shared[new] = build.outcome
                    return new
        return None

    def _build(self, values: Mapping[str, Array], shapes: Shapes, examples: Mapping[str, Sequence[int]]) -> Build:
        asked = self.request
        merged = dict(asked.shapes)
        for name, shape in shapes.items():
            # An input of unknown rank declares no sizes.
            declared = self.interface.inputs[name].shape or shape
            merged[name] = [old if isinstance(old, int) else new for old, new in zip(declared, shape, strict=True)]
        copies = {name: array.copy() for name, array in values.items()}
        request = replace(asked, shapes=merged, values={**asked.values, **copies}, examples=examples)
        if (build := self.recipe.find(request)) is None:
            self.recipe.save(request, build := self.recipe.compile(request))
        return build

    def _loaded(self, build: Build) -> Program | None:
        """None if more must be pinned first, which it then is."""
        if not isinstance(build.result, Needs):
            pool.code = pool.code or build.worker
            # Host steps import their operators.
            with forks.delayed():
                return Program(build.result, self.recipe.threads, self._outliers)
        needs = build.result
        if needs.values <= self._pinned_values and needs.shapes <= self._pinned_shapes:
            raise UnsupportedError(needs.complaint)
        self._pinned_values |= needs.values
        self._pinned_shapes |= needs.shapes
        return None


def _ones(array: Array) -> tuple[int | None, ...]:
    return tuple(n if n <= 1 else None for n in array.shape)


def _show_shapes(arrays: Mapping[str, Array]) -> str:
    return ", ".join(f"{name!r} {dims.show(array.shape)}" for name, array in arrays.items())
