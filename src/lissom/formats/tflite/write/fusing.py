"""Fusing biases and activations into the operators before them."""

from __future__ import annotations

from lissom.formats.tflite.options import Activation
from lissom.formats.tflite.write.draft import LAYERS, DraftOperator, DraftSubgraph, DraftTensor
from lissom.ir.dtypes import F32

_ACTIVATIONS = ("RELU", "RELU6", "RELU_N1_TO_1")


def fuse(subgraph: DraftSubgraph) -> None:
    readers, kept = subgraph.readers(), []
    # The operators that can still absorb a bias or an activation, by their result.
    open_ends: dict[DraftTensor, DraftOperator] = {}
    for operator in subgraph.operators:
        hosts = (open_ends[x] for x in operator.inputs if x in open_ends and len(readers[x]) == 1)
        if host := next((host for host in hosts if _absorb(host, operator)), None):
            host.outputs = operator.outputs
        else:
            kept.append(host := operator)
        if host.options.get("fused_activation_function") == Activation.NONE and host.outputs[0].dtype == F32:
            open_ends[host.outputs[0]] = host
    subgraph.operators = kept


def _absorb(host: DraftOperator, follower: DraftOperator) -> bool:
    if follower.kind in _ACTIVATIONS:
        host.options["fused_activation_function"] = Activation[follower.kind]
        return True
    if follower.kind != "ADD" or host.kind not in LAYERS:
        return False
    place = LAYERS[host.kind][2]
    bias, shift = host.inputs[place].data, follower.inputs[follower.inputs[0] is host.outputs[0]].data
    if bias is None or shift is None or shift.size != shift.shape[-1] or shift.size not in (1, bias.size):
        return False
    host.inputs[place] = DraftTensor.of(bias + shift.reshape(-1))
    return True
