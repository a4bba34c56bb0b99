"""Groups of equal rows. A hash table finds them in order of appearance, and then only one row of each is sorted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from lissom.codegen import Index, Pointer, Span, Val
from lissom.codegen.lanes import in_any_lane, reinterpreted
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import BOOL, I32, I64, U32, U64
from lissom.kernels import pointwise
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.selection.compaction import require_int32
from lissom.kernels.selection.sorting import Entries, key_type, sort, sort_key
from lissom.ops import Unique

# The table starts with 2**_FIRST_BITS slots, and grows by 2**_GROWTH_BITS whenever a quarter of them are taken.
_FIRST_BITS, _GROWTH_BITS, _SLOTS_PER_GROUP = 8, 2, 4
_EMPTY = -1


@dataclass(frozen=True, eq=False)
class _Rows:
    k: Kernel
    elements: Strided
    width: Index

    def key(self, row: Index, column: Index) -> Val:
        return sort_key(self.elements[row, column].base[0])

    def hash(self, row: Index) -> Val:
        """Each step can be undone, so rows of one element have equal hashes only if they are equal."""
        k, lanes, whole = self.k, self._lanes, self._in_vectors
        hashed = k.variable(k.constant(0, U64))
        for _ in k.provided(whole > 0):
            words = k.variable(k.constant(0, U32, k.lanes))
            for start in k.loop(whole, step=lanes):
                words.value = _mixed(words.value, reinterpreted(self._keys(row, start), U32))
            for pair in range(k.lanes // 2):
                hashed.value = _mixed(hashed.value, reinterpreted(words.value, U64).lane(pair))
        for column in k.loop(self.width, whole):
            hashed.value = _mixed(hashed.value, self.key(row, column).to(U64))
        return _mixed(hashed.value, 0)

    def are_equal(self, row: Index, other: Index) -> Val:
        equal = self.k.variable(self.k.constant(True, BOOL))
        for start in self.k.loop(self._in_vectors, step=self._lanes):
            equal.value &= ~in_any_lane(self._keys(row, start).differs(self._keys(other, start)))
        for column in self.k.loop(self.width, self._in_vectors):
            equal.value &= self.key(row, column).equals(self.key(other, column))
        return equal.value

    @property
    def _lanes(self) -> int:
        return self.k.target.lanes_of(key_type(self.elements.base.dtype))

    @property
    def _in_vectors(self) -> Index:
        return self.width - self.width % self._lanes

    def _keys(self, row: Index, start: Index) -> Val:
        return sort_key(self.elements[row].load(Span.whole(start, self._lanes)))


def _mixed(hashed: Val, word: Index) -> Val:
    """Add a word to a hash. The factor is odd, and near the golden ratio's share of the range."""
    bits = 8 * hashed.dtype.itemsize
    return (hashed ^ hashed >> bits // 2 ^ word) * (0x9E3779B97F4A7C15 >> 64 - bits)


def unique(ctx: KernelContext, op: Unique, sinks: Sequence[Sink], x: View) -> None:
    length, detail = x.shape[0], dims.show(x.shape)
    shape = (length, dims.product(x.shape[1:]))
    x = pointwise.dense_rows(ctx, x.reshape(shape) or pointwise.dense(ctx, x).as_dense(shape))
    count, (firsts, groups, sizes) = ctx.temporary(I64, ()), (ctx.temporary(I32, (length,)) for _ in sinks)
    with ctx.kernel("group", detail) as k:
        rows = _Rows(k, k.tensor(x), k.size(shape[1]))
        k.pointer(count)[0] = _group(rows, length, *map(k.pointer, (firsts, groups, sizes)))
    ctx.measure(op.count, count, length)
    with ctx.kernel("unique", detail) as k:
        out_firsts, out_groups, out_sizes = (k.tensor(sink.out) for sink in sinks)
        order = ranks = None
        if op.ascending:
            order = _ordered(_Rows(k, k.tensor(x), k.size(shape[1])), k.pointer(firsts), op.count)
            ranks = k.scratch(I32, op.count)
        for rank in k.loop(k.size(op.count)):
            group = order[rank].to(I64) if order else rank
            out_firsts[rank].base[0] = k.pointer(firsts)[group].to(I64)
            out_sizes[rank].base[0] = k.pointer(sizes)[group].to(I64)
            if ranks:
                ranks[group] = k.lift(rank).to(I32)
        for row in k.loop(k.size(length)):
            group = k.pointer(groups)[row].to(I64)
            out_groups[row].base[0] = ranks[group].to(I64) if ranks else group


def _group(rows: _Rows, length: Dim, firsts: Pointer, groups: Pointer, sizes: Pointer) -> Val:
    """Number the groups in order of appearance, by linear probing, and give their count."""
    k = rows.k
    require_int32(k, length)
    table = k.scratch(I32, 2 * _SLOTS_PER_GROUP * length + (1 << _FIRST_BITS))
    hashes = k.scratch(U64, length)
    row, count, bits = k.variable(0), k.variable(0), k.variable(_FIRST_BITS)
    with k.while_(lambda: row.value < k.size(length)):
        slots, shift = k.lift(1) << bits.value, (64 - bits.value).to(U64)
        for span in k.spans(slots):
            table.store(span, k.constant(_EMPTY, I32))
        for group in k.loop(count.value):
            slot = k.variable((hashes[group] >> shift).to(I64))
            with k.while_(lambda: table[slot.value].differs(_EMPTY)):
                slot.value = slot.value + 1 & slots - 1
            table[slot.value] = k.lift(group).to(I32)
        with k.while_(lambda: (row.value < k.size(length)) & (count.value * _SLOTS_PER_GROUP < slots)):
            hashed = rows.hash(row.value)
            slot = k.variable((hashed >> shift).to(I64))

            def holds_another() -> Val:
                held = table[slot.value].to(I64)
                differs = k.variable(held.differs(_EMPTY))
                with k.when(differs.value):
                    differs.value = hashes[held].differs(hashed)
                    for _ in k.provided(rows.width > 1):
                        with k.when(~differs.value):
                            differs.value = ~rows.are_equal(row.value, firsts[held].to(I64))
                return differs.value

            with k.while_(holds_another):
                slot.value = slot.value + 1 & slots - 1
            with k.when(table[slot.value].equals(_EMPTY)):
                table[slot.value], hashes[count.value] = count.value.to(I32), hashed
                firsts[count.value], sizes[count.value] = row.value.to(I32), 0
                count.value += 1
            groups[row.value] = found = table[slot.value]
            sizes[found.to(I64)] += 1
            row.value += 1
        # A smaller last step keeps the table within its room.
        is_ample = slots * 2 >= k.size(length) * _SLOTS_PER_GROUP
        bits.value += k.select(is_ample, 1, _GROWTH_BITS)
    return count.value


def _ordered(rows: _Rows, firsts: Pointer, groups: Dim) -> Pointer:
    """The groups in ascending order. Each column sorts the runs that the columns before it left tied."""
    k, count = rows.k, rows.k.size(groups)
    entries, spare = (Entries.in_scratch(k, rows.elements.base.dtype, groups) for _ in range(2))
    # At the start of each run, where it ends.
    ends = k.scratch(I32, groups + 1)
    for group in k.loop(count):
        entries.places[group] = k.lift(group).to(I32)
    ends[0] = k.lift(count).to(I32)
    column, runs = k.variable(0), k.variable(1)
    with k.while_(lambda: (column.value < rows.width) & (runs.value < count)):
        start = k.variable(0)
        with k.while_(lambda: start.value < count):
            stop = ends[start.value].to(I64)
            with k.when(stop - start.value > 1):
                for i in k.loop(stop, start.value):
                    entries.keys[i] = rows.key(firsts[entries.places[i].to(I64)].to(I64), column.value)
                sort(k, entries.after(start.value), stop - start.value, spare)
                for i in k.loop(stop, start.value + 1):
                    with k.when(entries.keys[i].differs(entries.keys[i - 1])):
                        ends[start.value], start.value, runs.value = k.lift(i).to(I32), i, runs.value + 1
                ends[start.value] = stop.to(I32)
            start.value = stop
        column.value += 1
    return entries.places
