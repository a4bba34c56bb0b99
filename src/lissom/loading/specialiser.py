"""The programs of one model: one for all calls where that is possible, and others for particular values or sizes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lissom.errors import InputError, LissomError, ModelError, UnsupportedError
from lissom.formats.request import Request
from lissom.ir import dims
from lissom.ir.dtypes import Array
from lissom.ir.guards import GuardError, OpError
from lissom.loading.assumptions import Assumptions
from lissom.loading.compiled import Compiled, NeedsInputs
from lissom.loading.loader import Loader
from lissom.loading.recent import Recent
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


class Reading(NamedTuple):
    """What a program allows for, where the guards of an earlier one have failed."""

    stretch: bool = False
    overruled: tuple[str, ...] = ()
    shapes: tuple[tuple[str, tuple[int | None, ...]], ...] = ()


class Pins(NamedTuple):
    """The inputs whose values, and whose shapes, decide the structure of the graph."""

    values: frozenset[str] = frozenset()
    shapes: frozenset[str] = frozenset()


class Case(NamedTuple):
    """All that is fixed of a call. Calls of equal cases share a program."""

    reading: Reading
    values: Arrays
    shapes: Shapes
    answers: Arrays
    # The answers of probes that hold only for these shapes.
    further: Arrays

    @property
    def key(self) -> tuple[Hashable, ...]:
        return self.family, tuple(self.shapes.items()), _key(self.further)

    @property
    def family(self) -> Hashable:
        """What cases have in common that differ only in their pinned shapes."""
        return self.reading, _key(self.values), _key(self.answers)


PLAIN = Reading()


class Specialiser:
    def __init__(self, loader: Loader, request: Request, streams: Streams) -> None:
        self.loader, self.request, self.streams = loader, request, streams
        # One caller compiles at a time. Those who only look a program up never take this lock.
        self._compiling, self._outliers = forks.lock(), Outliers()
        self._specialised = Recent[tuple[Hashable, ...], Program](MOST_SPECIALISATIONS)
        # Programs that leave pinned shapes open, by their family and the sizes that are 0 or 1.
        self._shared = Recent[Hashable, dict[Program, Assumptions]](MOST_SPECIALISATIONS)
        # Probes by their fingerprints, under the pinned values and shapes with which each was asked for.
        self._probes = Recent[Hashable, dict[str, Program]](MOST_SPECIALISATIONS)
        # The latest first. Programs that were compiled with fewer pins still serve their calls.
        self._pins: tuple[Pins, ...] = (Pins(),)
        # What the last call needed, and so the next one tries first.
        self._stretches, self._overruled = False, PLAIN.overruled
        # The inputs from which probes work out their answers.
        self.probed: frozenset[str] = frozenset()
        # What was compiled on the way to a program. Whether it may be stored is only known at the end.
        self._unsaved: list[tuple[Request, Compiled]] = []
        compiled = self._obtain(request)
        self._save()
        self.interface = compiled.interface
        self._general = self._loaded(compiled, _context({}, {}))

    def dispatch(self, call: Call, arrays: dict[str, Array], watch: Watch | None) -> dict[str, Array]:
        """Make a call with the program that fits its checked inputs."""
        reading = PLAIN if self._general and not self._overruled else Reading(self._stretches, self._overruled)
        tried = []
        while True:
            try:
                results = call(self._program_for(reading, arrays, watch), arrays, watch)
            except GuardError as failure:
                tried.append(reading)
                if not (untried := [x for x in self._remedies(failure, reading, arrays) if x not in tried]):
                    raise InputError(f"{failure} (inputs: {_show_shapes(arrays)})") from None
                reading = untried[0]
            else:
                if tried:
                    self._stretches, self._overruled = self._stretches or reading.stretch, reading.overruled
                return results

    def is_general(self, program: Program) -> bool:
        """Whether a program is right for every call that passes its guards."""
        return program is self._general

    def programs(self) -> list[Program]:
        return [*filter(None, [self._general]), *dict.fromkeys(self._specialised.snapshot().values())]

    def _remedies(self, failure: GuardError, reading: Reading, arrays: Arrays) -> Iterator[Reading]:
        """The readings that might pass a guard that has failed, the best first."""
        if failure.wrong_guess:
            yield reading._replace(overruled=tuple(sorted({*reading.overruled} ^ {failure.wrong_guess})))
        elif failure.can_recompile:
            # Most often it is enough to know which sizes are 1. If not even all of them are, the 1 comes from the data.
            for stretch in (self._stretches or reading.stretch, True):
                for fixed in (_ones, np.shape):
                    shapes = ((name, fixed(arrays[name])) for name in self.interface.inputs)
                    yield Reading(stretch, reading.overruled, tuple(x for x in shapes if self._fixes_more(*x)))

    def _fixes_more(self, name: str, shape: Sequence[int | None]) -> bool:
        declared = self.interface.inputs[name].shape
        return any(new is not None and not isinstance(old, int) for old, new in zip(declared, shape, strict=False))

    def _program_for(self, reading: Reading, arrays: Arrays, watch: Watch | None) -> Program:
        if self._general and reading == PLAIN:
            return self._general
        for pins in self._pins:
            if program := self._existing(self._case(reading, pins, arrays, watch), pins, arrays):
                return program
        with self._compiling:
            try:
                while (program := self._next_attempt(reading, arrays, watch)) is None:
                    pass
                self._save()
            except ModelError as error:
                raise InputError(f"{error} (inputs: {_show_shapes(arrays)})") from None
            finally:
                self._unsaved.clear()
            return program

    def _case(self, reading: Reading, pins: Pins, arrays: Arrays, watch: Watch | None) -> Case:
        values = {name: arrays[name] for name in sorted(pins.values)}
        shapes = dict(reading.shapes) | {name: arrays[name].shape for name in sorted(pins.shapes)}
        answers = self._answers(_context(values, {}), arrays, watch)
        further = self._answers(_context(values, shapes), arrays, watch) if shapes else {}
        return Case(reading, values, shapes, answers, further)

    def _answers(self, context: Hashable, arrays: Arrays, watch: Watch | None) -> dict[str, Array]:
        answers = {}
        for fingerprint, probe in (self._probes.get(context) or {}).items():
            # The probe may stem from a branch that this call does not take. If not, it is asked for again.
            with contextlib.suppress(InputError, OpError):
                answers[fingerprint] = _ask(probe, arrays, watch and replace(watch, profiler=None))
        return answers

    def _existing(self, case: Case, pins: Pins, arrays: Arrays) -> Program | None:
        if program := self._specialised.get(case.key):
            return program
        shared = self._shared.get((case.family, *_pinned_ones(pins, arrays).items())) or {}
        if program := next((x for x, assumptions in shared.items() if assumptions.admits(arrays)), None):
            self._specialised.put(case.key, program)
        return program

    def _next_attempt(self, reading: Reading, arrays: Arrays, watch: Watch | None) -> Program | None:
        """The program for a call. If compiling it needs more of the call fixed, record that and return None."""
        case = self._case(reading, pins := self._pins[0], arrays, watch)
        # Another caller may have compiled it meanwhile.
        if program := self._existing(case, pins, arrays):
            return program
        # The first shape gets a program of its own: most callers keep to it.
        if pins.shapes and not reading.shapes and any(key[0] == case.family for key in self._specialised.snapshot()):
            probes = self._probes.get(context := _context(case.values, {}))
            program = self._new_shared_program(case, _pinned_ones(pins, arrays), arrays)
            if self._probes.get(context) is not probes:
                return None
        if not program:
            compiled = self._specialise(case, {})
            program = self._loaded(compiled, _context(case.values, case.shapes), arrays)
        if program:
            self._specialised.put(case.key, program)
        return program

    def _new_shared_program(self, case: Case, ones: Shapes, arrays: Arrays) -> Program | None:
        """Compile a program for all the shapes that branch like these, if there can be one."""
        shared = self._shared.get(key := (case.family, *ones.items())) or {}
        # The structure may hang on the shapes in other ways too. If so, or if they are wrong, fixing them will tell.
        with contextlib.suppress(LissomError):
            if len(shared) < MOST_SPECIALISATIONS:
                examples = {name: arrays[name].shape for name in ones}
                compiled = self._specialise(case._replace(shapes=ones, further={}), examples)
                if isinstance(compiled.result, NeedsInputs):
                    self._add_probes(compiled.result, _context(case.values, {}))
                elif compiled.assumptions and compiled.assumptions.admits(arrays):
                    program = self._program(compiled.result, compiled.pool_code)
                    self._shared.put(key, shared | {program: compiled.assumptions})
                    return program
        return None

    def _specialise(self, case: Case, examples: Mapping[str, Sequence[int]]) -> Compiled:
        asked = self.request
        merged = dict(asked.shapes)
        for name, shape in case.shapes.items():
            # An input of unknown rank declares no sizes.
            declared = self.interface.inputs[name].shape or shape
            merged[name] = [old if isinstance(old, int) else new for old, new in zip(declared, shape, strict=True)]
        request = replace(
            asked,
            shapes=merged,
            values={**asked.values, **{name: array.copy() for name, array in case.values.items()}},
            pinned=tuple(case.values),
            answers={**case.answers, **case.further},
            examples=examples,
            stretch=case.reading.stretch,
            overruled=case.reading.overruled,
        )
        return self._obtain(request)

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
        is_new, old = self._add_probes(needs, context), self._pins[0]
        if (pins := Pins(old.values | needs.values, old.shapes | needs.shapes)) != old:
            self._pins = (pins, *self._pins) if self._specialised.snapshot() else (pins,)
        elif not is_new:
            # A probe that is asked for again has failed on this call, so its error is the call's.
            for fingerprint, probe in (self._probes.get(context) or {}).items():
                if fingerprint in needs.probes:
                    _ask(probe, arrays or {})
            raise UnsupportedError(needs.complaint)
        return None

    def _add_probes(self, needs: NeedsInputs, context: Hashable) -> bool:
        """Load the probes that are asked for, and say whether any is new."""
        known = self._probes.get(context) or {}
        if new := {key: self._program(plan) for key, plan in needs.probes.items() if key not in known}:
            self.probed |= needs.probed
            self._probes.put(context, known | new)
        return bool(new)

    def _program(self, plan: Plan, pool_code: bytes = b"") -> Program:
        self.loader.warn_of_fallback(plan)
        pool.code = pool.code or pool_code
        # Host steps import their operators.
        with forks.delayed():
            return Program(plan, self.loader.threads, self._outliers, self.streams)


def _ask(probe: Program, arrays: Arrays, watch: Watch | None = None) -> Array:
    return probe([arrays[name] for name in probe.plan.inputs], watch)[0]


def _key(arrays: Arrays) -> Hashable:
    return tuple((name, array.shape, array.tobytes()) for name, array in arrays.items())


def _context(values: Arrays, shapes: Shapes) -> Hashable:
    """What was fixed when a probe was asked for."""
    return _key(values), tuple(shapes.items())


def _pinned_ones(pins: Pins, arrays: Arrays) -> Shapes:
    return {name: _ones(arrays[name]) for name in sorted(pins.shapes)}


def _ones(array: Array) -> tuple[int | None, ...]:
    return tuple(n if n <= 1 else None for n in array.shape)


def _show_shapes(arrays: Mapping[str, Array]) -> str:
    return ", ".join(f"{name!r} {dims.show(array.shape)}" for name, array in arrays.items())
