"""Turning DEQUANTIZE, float operator, QUANTIZE into integer operators, on the grids that their kernels demand.

Each float tensor gets an integer twin where it can, and is restored from it. What nothing reads then is pruned, so an
operator without an integer kernel simply stays in float.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lissom.formats.tflite.options import Padding
from lissom.formats.tflite.write.draft import LAYERS, DraftOperator, DraftSubgraph, DraftTensor, Grid
from lissom.ir.dtypes import F32, I8, I32, U8, DType

# These only select among their elements, so they commute with quantisation.
_PICKS = {
    *("RESHAPE", "TRANSPOSE", "STRIDED_SLICE", "GATHER", "BROADCAST_TO", "PAD", "PADV2", "MIRROR_PAD", "CONCATENATION"),
    *("RESIZE_NEAREST_NEIGHBOR", "MAX_POOL_2D", "REDUCE_MAX", "REDUCE_MIN", "MAXIMUM", "MINIMUM"),
}
# These round onto their operand's grid.
_AVERAGES = {"AVERAGE_POOL_2D", "RESIZE_BILINEAR"}
# These take and give any grids.
_RESCALES = {"ADD", "SUB", "MUL", "MEAN", "RELU", "RELU6", "RELU_N1_TO_1", "LEAKY_RELU", "PRELU", "HARD_SWISH"}
_RESCALES_INT8 = {"BATCH_MATMUL", "SUM", "ABS", "EXP", "GELU", "RSQRT"}
_FIXED = {
    "LOGISTIC": Grid(I8, (1 / 256,), (-128,)),
    "SOFTMAX": Grid(I8, (1 / 256,), (-128,)),
    "TANH": Grid(I8, (1 / 128,), (0,)),
    "LOG_SOFTMAX": Grid(I8, (1 / 16,), (127,)),
}
_SCALE_FREE = {"SHAPE", "ARG_MAX", "ARG_MIN"}


def use_integers(subgraph: DraftSubgraph) -> None:
    if any(x.grid for x in subgraph.tensors()):
        _Rewriter(subgraph).run()


class _Rewriter:
    def __init__(self, subgraph: DraftSubgraph) -> None:
        self.subgraph, self.readers = subgraph, subgraph.readers()
        self.operators: list[DraftOperator] = []
        # Only int8 kernels take a scale for each channel, so uint8 is kept just for models that use nothing else.
        self.dtype = I8 if any(x.grid and (x.dtype == I8 or not x.grid.is_uniform) for x in subgraph.tensors()) else U8
        self.twins: dict[DraftTensor, DraftTensor] = {}
        self.regridded: dict[tuple[DraftTensor, Grid], DraftTensor] = {}
        # The grid onto which a float tensor is rounded before anything looks at its values.
        self.wanted: dict[DraftTensor, Grid] = {}

    def run(self) -> None:
        for operator in reversed(self.subgraph.operators):
            for x in operator.outputs:
                grids = {self.rounds_to(reader) for reader in self.readers[x] if not reader or reader.kind != "SHAPE"}
                if len(grids) == 1 and (grid := grids.pop()):
                    self.wanted[x] = grid
        for operator in self.subgraph.operators:
            self.rewrite(operator)
        self.subgraph.operators = self.operators
        self.subgraph.prune()
        _drop_idle_quantizes(self.subgraph)

    def rounds_to(self, reader: DraftOperator | None) -> Grid | None:
        if reader and reader.kind == "QUANTIZE" and (grid := reader.outputs[0].grid) and grid.dtype in (I8, U8):
            return grid.held_in(self.dtype)
        return self.wanted.get(reader.outputs[0]) if reader and reader.kind in _PICKS else None

    def rewrite(self, operator: DraftOperator) -> None:
        kind, inputs = operator.kind, operator.inputs
        if kind == "DEQUANTIZE" and (x := inputs[0]).dtype in (I8, U8):
            self.twins[operator.outputs[0]] = self.regridded.get((x, _grid(x).held_in(self.dtype)), x)
        elif kind == "QUANTIZE" and (grid := self.rounds_to(operator)):
            source = self.twin(inputs[0]) or inputs[0]
            self.regridded[operator.outputs[0], grid] = self.on_grid(source, grid)
            operator = replace(operator, inputs=[source])
        elif kind in _SCALE_FREE:
            operator = replace(operator, inputs=[self.twin(x) or x for x in inputs])
        elif [x.dtype for x in operator.outputs] == [F32] and (twin := self.integer_form(operator)):
            self.twins[operator.outputs[0]] = twin
            operator = DraftOperator("DEQUANTIZE", [twin], operator.outputs)
        self.operators.append(operator)

    def twin(self, x: DraftTensor) -> DraftTensor | None:
        return self.twins[x] if x in self.twins and _grid(self.twins[x]).is_uniform else None

    def integer_form(self, operator: DraftOperator) -> DraftTensor | None:
        kind, wanted = operator.kind, self.wanted.get(operator.outputs[0])
        if kind in _PICKS:
            return self.pick(operator, wanted)
        if wanted and kind in LAYERS and "3D" not in kind:
            return self.layer(operator, wanted)
        if kind == "RELU" and not wanted and (source := self.twin(operator.inputs[0])):
            # Zero lies on every grid, so nothing is rounded.
            wanted = _grid(source)
        if not wanted or not all(self.twin(x) for x in operator.inputs if x.dtype == F32):
            return None
        if kind not in {*_AVERAGES, *_RESCALES, *_RESCALES_INT8, *_FIXED}:
            return None
        dtype = I8 if kind in _RESCALES_INT8 else self.dtype
        inputs = [self.held_in(self.twins[x], dtype) if x.dtype == F32 else x for x in operator.inputs]
        if kind == "AVERAGE_POOL_2D" and inputs[0].grid != wanted and _is_global(operator):
            # A mean rounds once, straight onto the finer grid that an average deserves.
            mean = replace(operator, kind="MEAN", options={"keep_dims": True})
            return self.emit(mean, [inputs[0], DraftTensor.of([1, 2], I32)], wanted)
        return self.emit(
            operator, inputs, (_grid(inputs[0]) if kind in _AVERAGES else _FIXED.get(kind, wanted)).held_in(dtype)
        )

    def pick(self, operator: DraftOperator, wanted: Grid | None) -> DraftTensor | None:
        data = [x for x in operator.inputs if x.dtype == F32]
        twins = [self.twin(x) for x in data if x.data is None]
        grids = {_grid(twin).held_in(self.dtype) for twin in twins if twin}
        if not grids or not all(twins):
            return None
        grid = grids.pop()
        is_exact = not grids and all(x.data is None or grid.holds(x.data) for x in data)
        if not is_exact and not self.pads_a_maximum(operator):
            if not wanted:
                return None
            grid = wanted
        inputs = [self.on_grid(self.twins.get(x, x), grid) if x.dtype == F32 else x for x in operator.inputs]
        return self.emit(operator, inputs, grid)

    def pads_a_maximum(self, operator: DraftOperator) -> bool:
        """Whether this pads a max pool with -inf, for which the least stored integer will do."""
        pooled = all(reader and reader.kind == "MAX_POOL_2D" for reader in self.readers[operator.outputs[0]])
        return pooled and operator.kind == "PADV2" and bool(np.all(operator.inputs[2].data == -np.inf))

    def layer(self, operator: DraftOperator, wanted: Grid) -> DraftTensor | None:
        places, inputs = LAYERS[operator.kind], list(operator.inputs)
        x, weights, bias = self.twin(inputs[places[0]]), self.twins.get(inputs[places[1]]), inputs[places[2]].data
        if x is None or weights is None or bias is None:
            return None
        grid, outputs_axis = _grid(weights), 3 if operator.kind == "DEPTHWISE_CONV_2D" else 0
        is_symmetric = not any(grid.held_in(I8).zeros)
        if not grid.is_uniform and not (is_symmetric and grid.axis == outputs_axis):
            return None
        dtype = I8 if not grid.is_uniform else self.dtype if is_symmetric else U8
        scales = np.multiply(grid.scales, _grid(x).scales[0]).astype(F32)
        with np.errstate(all="ignore"):
            steps = np.where(bias == 0, 0, np.rint(bias / scales.astype(float)))
        if not (np.abs(steps) <= 1 << 31).all():
            return None
        steps = np.minimum(steps, np.iinfo(I32).max)
        inputs[places[0]], inputs[places[1]] = self.held_in(x, dtype), self.held_in(weights, dtype)
        inputs[places[2]] = DraftTensor.of(steps, I32, Grid(I32, tuple(scales.tolist()), (0,) * len(scales)))
        return self.emit(operator, inputs, wanted.held_in(dtype))

    def held_in(self, x: DraftTensor, dtype: DType) -> DraftTensor:
        return self.on_grid(x, _grid(x).held_in(dtype))

    def on_grid(self, x: DraftTensor, grid: Grid) -> DraftTensor:
        if x.grid == grid:
            return x
        if (x, grid) not in self.regridded:
            if x.data is not None and x.grid is None:
                moved = DraftTensor.of(grid.nearest(x.data), grid=grid)
            elif x.data is not None and _grid(x).held_in(grid.dtype) == grid:
                moved = DraftTensor.of((x.data.view(U8) ^ 128).view(grid.dtype), grid=grid)
            else:
                moved = self.emit(DraftOperator("QUANTIZE", [], [x]), [x], grid)
            self.regridded[x, grid] = moved
        return self.regridded[x, grid]

    def emit(self, operator: DraftOperator, inputs: list[DraftTensor], grid: Grid) -> DraftTensor:
        result = DraftTensor(grid.dtype, operator.outputs[0].shape, grid=grid, name=operator.outputs[0].name)
        self.operators.append(replace(operator, inputs=inputs, outputs=[result]))
        return result


def _grid(x: DraftTensor) -> Grid:
    assert x.grid
    return x.grid


def _is_global(pool: DraftOperator) -> bool:
    window = pool.options["filter_height"], pool.options["filter_width"]
    return pool.options["padding"] == Padding.VALID and window == pool.inputs[0].shape[1:3]


def _drop_idle_quantizes(subgraph: DraftSubgraph) -> None:
    """Drop each QUANTIZE that changes nothing, so that the operator before it writes the result."""
    inner = {x for operator in subgraph.operators for x in operator.outputs} - set(subgraph.outputs)
    renamed: dict[DraftTensor, DraftTensor] = {}
    kept = []
    for operator in reversed(subgraph.operators):
        operator.outputs = [renamed.get(x, x) for x in operator.outputs]
        is_idle = operator.kind == "QUANTIZE" and operator.inputs[0].grid == operator.outputs[0].grid
        if is_idle and (x := operator.inputs[0]) in inner and x not in renamed:
            renamed[x] = operator.outputs[0]
        else:
            kept.append(operator)
    for operator in kept:
        operator.inputs = [renamed.get(x, x) for x in operator.inputs]
    subgraph.operators = kept[::-1]
