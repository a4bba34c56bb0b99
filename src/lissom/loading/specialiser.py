"""The programs of one model: one for all calls where that is possible, and others for particular values or sizes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lissom.errors import InputError, LissomError, ModelError, UnsupportedError
from lissom.formats.request import Request
from lissom.ir import dims
from lissom.ir.dtypes import Array
from lissom.ir.guards import GuardError, OpError
from lissom.loading.assumptions import Assumptions
from lissom.loading.compiled import Compiled, NeedsInputs
from lissom.loading.loader import Loader
from lissom.runtime import forks
from lissom.runtime.plan import Plan
from lissom.runtime.pool import pool
from lissom.runtime.program import Program
from lissom.runtime.streams import Streams
from lissom.runtime.watch import Watch
from lissom.runtime.workspaces import Outliers

# Programs kept for particular values or sizes. The one used longest ago makes room for a new one.
MOST_SPECIALISATIONS = 32

Shapes = Mapping[str, Sequence[int | None]]
Arrays = Mapping[str, Array]
Call = Callable[[Program, Mapping[str, Array], Watch | None], dict[str, Array]]


class Specialiser:
    def __init__(self, loader: Loader, request: Request, streams: Streams) -> None:
        self.loader, self.request, self.streams = loader, request, streams
        self._lock, self._outliers = forks.lock(), Outliers()
        self._specialised: dict[tuple[Hashable, ...], Program] = {}
        # Programs that leave pinned shapes open, by the pinned values and the sizes that are 0 or 1.
        self._shared: dict[Hashable, dict[Program, Assumptions]] = {}
        # The inputs whose values, and whose shapes, decide the structure of the graph.
        self._pinned_values: set[str] = set()
        self._pinned_shapes: set[str] = set()
        # Probes by their fingerprints, under the pinned values and shapes with which each was asked for.
        self._probes: dict[Hashable, dict[str, Program]] = {}
        # The inputs from which probes work out their answers.
        self.probed: frozenset[str] = frozenset()
        # What was compiled on the way to a program. Whether it may be stored is only known at the end.
        self._unsaved: list[tuple[Request, Compiled]] = []
        compiled = self._obtain(request)
        self._save()
        self.interface = compiled.interface
        self._general = self._loaded(compiled, ((), ()))

    def dispatch(self, call: Call, arrays: dict[str, Array], watch: Watch | None) -> dict[str, Array]:
        """Make a call with the program that fits its checked inputs."""
        try:
            return call(self._general or self._program_for(arrays, {}), arrays, watch)
        except GuardError as error:
            failure = error
        stretches = self.request.stretch
        # The code assumed something about the sizes. Most often it is enough to know which of them are 1.
        ones = {name: _ones(arrays[name]) for name in self.interface.inputs}
        for shapes in (ones, {name: arrays[name].shape for name in self.interface.inputs}):
            if not failure.can_recompile:
                break
            try:
                return call(self._program_for(arrays, shapes), arrays, watch)
            except GuardError as error:
                failure = error
        if failure.can_recompile and not stretches:
            # Every input size was known, so the 1 comes from the data.
            with self._lock:
                self.request = replace(self.request, stretch=True)
                self._specialised.clear()
            return self.dispatch(call, arrays, watch)
        raise InputError(f"{failure} (inputs: {_show_shapes(arrays)})") from None

    def programs(self) -> list[Program]:
        return [*filter(None, [self._general]), *dict.fromkeys(self._specialised.values())]

    def _program_for(self, arrays: Arrays, shapes: Shapes) -> Program:
        with self._lock:
            try:
                while (program := self._next_attempt(arrays, shapes)) is None:
                    pass
                self._save()
            except ModelError as error:
                raise InputError(f"{error} (inputs: {_show_shapes(arrays)})") from None
            finally:
                self._unsaved.clear()
            return program

    def _next_attempt(self, arrays: Arrays, shapes: Shapes) -> Program | None:
        """The program for a call. If compiling it needs more of the call fixed, record that and return None."""
        values = {name: arrays[name] for name in sorted(self._pinned_values)}
        fixed = {**shapes, **{name: arrays[name].shape for name in sorted(self._pinned_shapes)}}
        values_key, shapes_key = _key(values), tuple((name, tuple(shape)) for name, shape in fixed.items())
        answers = self._answers((values_key, ()), arrays)
        # These probes hold only for this call's shapes.
        further = self._answers((values_key, shapes_key), arrays) if shapes_key else {}
        key = (values_key, _key(answers)), shapes_key, _key(further)
        program = self._specialised.pop(key, None)
        if not program and not shapes and any(other[0] == key[0] for other in self._specialised):
            known = len(self._probes.get((values_key, ()), ()))
            program = self._shared_program(key[0], values, answers, arrays)
            if len(self._probes.get((values_key, ()), ())) > known:
                return None
        if not program:
            compiled = self._specialise(values, answers | further, fixed, {})
            program = self._loaded(compiled, (values_key, shapes_key), arrays)
        if program:
            _remember(self._specialised, key, program)
        return program

    def _answers(self, context: Hashable, arrays: Arrays) -> dict[str, Array]:
        answers = {}
        if probes := self._probes.pop(context, None):
            self._probes[context] = probes
            for fingerprint, probe in probes.items():
                # The probe may stem from a branch that this call does not take. If not, it is asked for again.
                with contextlib.suppress(InputError, OpError):
                    answers[fingerprint] = _ask(probe, arrays)
        return answers

    def _shared_program(self, key: Hashable, values: Arrays, answers: Arrays, arrays: Arrays) -> Program | None:
        """A program for all the shapes that branch like these. The first gets its own: most callers keep to it."""
        if not self._pinned_shapes:
            return None
        ones = {name: _ones(arrays[name]) for name in sorted(self._pinned_shapes)}
        shared = self._shared.get(key := (key, *ones.items()), {})
        _remember(self._shared, key, shared)
        for program, assumptions in shared.items():
            if assumptions.admits(arrays):
                return program
        # The structure may hang on the shapes in other ways too. If so, or if they are wrong, fixing them will tell.
        with contextlib.suppress(LissomError):
            if len(shared) < MOST_SPECIALISATIONS:
                compiled = self._specialise(values, answers, ones, {name: arrays[name].shape for name in ones})
                if isinstance(compiled.result, NeedsInputs):
                    self._add_probes(compiled.result, (_key(values), ()))
                elif compiled.assumptions and compiled.assumptions.admits(arrays):
                    shared[new := self._program(compiled.result, compiled.pool_code)] = compiled.assumptions
                    return new
        return None

    def _specialise(
        self, values: Arrays, answers: Arrays, shapes: Shapes, examples: Mapping[str, Sequence[int]]
    ) -> Compiled:
        asked = self.request
        merged = dict(asked.shapes)
        for name, shape in shapes.items():
            # An input of unknown rank declares no sizes.
            declared = self.interface.inputs[name].shape or shape
            merged[name] = [old if isinstance(old, int) else new for old, new in zip(declared, shape, strict=True)]
        copies = {**asked.values, **{name: array.copy() for name, array in values.items()}}
        return self._obtain(
            replace(asked, shapes=merged, values=copies, pinned=tuple(values), answers=answers, examples=examples)
        )

    def _obtain(self, request: Request) -> Compiled:
        if (compiled := self.loader.find(request)) is None:
            self._unsaved.append((request, compiled := self.loader.compile(request)))
        return compiled

    def _save(self) -> None:
        unsaved, self._unsaved = self._unsaved, []
        if all(compiled.is_storable for _, compiled in unsaved):
            for request, compiled in unsaved:
                self.loader.save(request, compiled)

    def _loaded(self, compiled: Compiled, context: Hashable, arrays: Arrays | None = None) -> Program | None:
        """Load the program. If it needs more of the call fixed, record that and return None."""
        if not isinstance(needs := compiled.result, NeedsInputs):
            return self._program(needs, compiled.pool_code)
        is_new = self._add_probes(needs, context)
        if not is_new and needs.values <= self._pinned_values and needs.shapes <= self._pinned_shapes:
            # A probe that is asked for again has failed on this call, so its error is the call's.
            for fingerprint in needs.probes:
                _ask(self._probes[context][fingerprint], arrays or {})
            raise UnsupportedError(needs.complaint)
        self._pinned_values |= needs.values
        self._pinned_shapes |= needs.shapes
        return None

    def _add_probes(self, needs: NeedsInputs, context: Hashable) -> bool:
        """Load the probes that are asked for, and say whether any is new."""
        known = self._probes.get(context, {})
        if new := {key: self._program(plan) for key, plan in needs.probes.items() if key not in known}:
            _remember(self._probes, context, known | new)
            self.probed |= needs.probed
        return bool(new)

    def _program(self, plan: Plan, pool_code: bytes = b"") -> Program:
        pool.code = pool.code or pool_code
        # Host steps import their operators.
        with forks.delayed():
            return Program(plan, self.loader.threads, self._outliers, self.streams)


def _ask(probe: Program, arrays: Arrays) -> Array:
    return probe([arrays[name] for name in probe.plan.inputs])[0]


def _key(arrays: Arrays) -> Hashable:
    return tuple((name, array.shape, array.tobytes()) for name, array in arrays.items())


def _remember(recent: dict[Any, Any], key: Hashable, value: object) -> None:
    recent[key] = value
    if len(recent) > MOST_SPECIALISATIONS:
        del recent[next(iter(recent))]


def _ones(array: Array) -> tuple[int | None, ...]:
    return tuple(n if n <= 1 else None for n in array.shape)


def _show_shapes(arrays: Mapping[str, Array]) -> str:
    return ", ".join(f"{name!r} {dims.show(array.shape)}" for name, array in arrays.items())
