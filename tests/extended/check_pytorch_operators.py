"""PyTorch's own samples of each operator and module, exported and loaded, against eager mode. A refusal skips."""

import contextlib
import random
import re

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

import lissom

pytestmark = pytest.mark.filterwarnings("ignore")

MOST_SAMPLES, LARGEST_TENSOR = 14, 20_000
# Relative to each element, and to the largest.
TOLERANCES = {torch.float32: (2e-3, 1e-4), torch.float64: (1e-9, 1e-11)}
LEFT_OUT = {
    "the result is random or uninitialised": r"empty|rand|dropout|rrelu|fractional|multi_head|resize|lowrank|"
    r"^(normal|log_normal|bernoulli|multinomial|uniform|cauchy|exponential|geometric)\b",
    "it needs a GPU or sparse tensors": r"jiterator|sparse",
}
# Eager mode's choice among ties, or its way with an infinity, is not the only right one.
ONLY_WITH = {r"topk|unique|max_(un)?pool": ("plain", "large"), r"fft|stft": ("plain", "ties", "large")}
# Large values would ask for gigabytes.
ONLY_WITH |= {r"bincount|one_hot": ("plain",)}
DIFFERENT = {
    "abs-complex64": "the squares overflow above 1e19",
    **dict.fromkeys(
        ["linspace.tensor_overload-int64", "linspace.tensor_overload-uint8"],
        "PyTorch's own trace keeps a limit's fraction",
    ),
    "nn.MultiLabelMarginLoss": "PyTorch's own trace gives one sample's loss an axis",
}


@pytest.fixture(autouse=True)
def _setting(request, monkeypatch):
    if reason := DIFFERENT.get(request.node.callspec.id):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    # Eager mode's fast path for transformers zeroes padded tokens, and no trace takes it.
    monkeypatch.setattr(torch.backends.mha, "_is_fastpath_enabled", False)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with torch.no_grad():
        yield


def name_of(operator):
    return ".".join(filter(None, [operator.name, operator.variant_test_name]))


def is_tensor(x):
    return isinstance(x, torch.Tensor)


class Calls(torch.nn.Module):
    """Calls an operator once for each sample, on a list of tensors in place of the sample's own."""

    def __init__(self, operator, samples):
        super().__init__()
        self.operator, self.samples = operator, [*map(tree_flatten, samples)]

    def forward(self, tensors):
        return [self.call(index, given) for index, given in enumerate(tensors)]

    def call(self, index, tensors):
        (leaves, tree), given = self.samples[index], iter(tensors)
        leaves = [like(next(given).clone(), x) if is_tensor(x) else x for x in leaves]
        arguments, named = tree_unflatten(leaves, tree)
        return [
            real(y) if is_tensor(y) else y for y in tree_leaves(self.operator(*arguments, **named)) if y is not None
        ]


def real(x):
    """Complex numbers enter and leave a model as pairs."""
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def like(x, original):
    return torch.view_as_complex(x.contiguous()) if original.is_complex() else x


def tensors_of(sample):
    return [real(x).detach().clone() for x in tree_leaves(sample) if is_tensor(x)]


def samples_of(operator, dtype):
    """One sample of each kind, where numbers differ in kind by their sign and by being 0 or 1."""

    def kind(x):
        return x.dim() > 0 if is_tensor(x) else (type(x), x < 0, x == 0, x == 1) if type(x) in (int, float) else x

    kinds = {}
    for given in operator.sample_inputs("cpu", dtype):
        sample = (given.input, *given.args), given.kwargs
        with contextlib.suppress(RuntimeError, TypeError):
            tensors = [*tensors_of(sample), *Calls(operator.op, [sample]).call(0, tensors_of(sample))]
            if all(is_tensor(x) and 0 < x.numel() < LARGEST_TENSOR and is_plain(x) for x in tensors):
                kinds[repr(tree_map(kind, sample))] = sample
    return random.Random(0).sample([*kinds.values()], min(len(kinds), MOST_SAMPLES))


def is_plain(x):
    return x.layout is torch.strided and x.dtype not in (torch.float16, torch.bfloat16)


def variants(dtype):
    """Changes to a sample's first tensor. PyTorch's own values lie between -9 and 9."""
    if not dtype.is_floating_point:
        return {"plain": torch.clone} | ({"large": lambda x: x * 123_456_789 + 1} if dtype is torch.int64 else {})
    return {
        "plain": torch.clone,
        "ties": lambda x: (x * 2).round().clamp(-3, 3) / 2,
        "large": lambda x: x * 15,
        "infinite": lambda x: x.where(torch.rand(x.shape) > 0.15, x.sign() * torch.inf),
    }


def loaded(operator, samples):
    """Models for as many of the samples as can be loaded, each with its samples and module."""
    module = Calls(operator, samples)
    try:
        program = torch.export.export(module, ([*map(tensors_of, samples)],))
    except Exception:  # PyTorch's errors share no base class.
        return []
    try:
        return [(lissom.load(program, cache=False, threads=1), samples, module)]
    except lissom.LissomError as error:
        if len(samples) < 4 or "No ONNX function" in str(error):
            return []
    return loaded(operator, samples[::2]) + loaded(operator, samples[1::2])


def check(result, expected, dtype, label):
    if expected.is_floating_point():
        relative, absolute = TOLERANCES[dtype if expected.dtype == dtype else torch.float32]
        # Engines differ in whether they give an infinity or NaN.
        result, expected = (x.where(expected.isfinite(), 0) for x in (result, expected))
        limits = {"rtol": relative, "atol": absolute * max(expected.abs().max().item(), 0.1)}
    else:
        # Eager mode rounds bytes after each axis that it resizes.
        limits = {"rtol": 0, "atol": int(bool(re.search("interpolate.bi|upsample_bi", label)))}
    torch.testing.assert_close(result, expected, **limits, msg=lambda complaint: f"{label}: {complaint}")


def compare(title, models, dtype):
    changes = variants(dtype)
    names = next((names for pattern, names in ONLY_WITH.items() if re.search(pattern, title)), changes)
    for model, own, module in models:
        for name in changes.keys() & names:
            tensors = [*map(tensors_of, own)]
            for index, given in enumerate(tensors):
                # An operator may refuse the changed values.
                with contextlib.suppress(RuntimeError, IndexError):
                    changed = [changes[name](given[0]) if given[0].dtype == dtype else given[0], *given[1:]]
                    module.call(index, changed)
                    tensors[index] = changed
            results = iter(
                model.run(dict(zip((x.name for x in model.inputs), tree_leaves(tensors), strict=True))).values()
            )
            for sample, outputs in zip(own, module(tensors), strict=True):
                shown = tree_map(lambda x: list(x.shape) if is_tensor(x) else x, sample)
                for expected in outputs:
                    check(torch.tensor(next(results)), expected, dtype, f"{title} of {name} values in {shown}")


@pytest.mark.parametrize(
    ("operator", "dtype"),
    [
        pytest.param(operator, dtype, id=f"{name_of(operator)}-{str(dtype).removeprefix('torch.')}")
        for dtype in (torch.float32, torch.int64, torch.float64, torch.bool, torch.uint8, torch.complex64)
        for operator in op_db
        if dtype in operator.supported_dtypes("cpu") and not re.search("|".join(LEFT_OUT.values()), name_of(operator))
    ],
)
def test_operator(operator, dtype):
    if not (samples := samples_of(operator, dtype)) or not (models := loaded(operator.op, samples)):
        pytest.skip("no sample can be loaded")
    compare(name_of(operator), models, dtype)


@pytest.mark.parametrize("info", module_db, ids=lambda info: info.name)
def test_module(info):
    if re.search("Fractional|Lazy", info.name):
        pytest.skip("the result is random")
    samples = info.module_inputs_func(info, device="cpu", dtype=torch.float32, requires_grad=False, training=False)
    models = []
    for sample in random.Random(0).sample(samples, min(len(samples), MOST_SAMPLES)):
        made, called = sample.constructor_input, sample.forward_input
        module = info.module_cls(*made.args, **made.kwargs).eval()
        arguments = called.args, called.kwargs
        if all(x.numel() for x in tensors_of(arguments)):
            models += loaded(module, [arguments])
    if not models:
        pytest.skip("no sample can be loaded")
    compare(info.name, models, torch.float32)
