"""Padded batches through real exports of many families of text models, against ONNX Runtime: make zoo."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import lissom
from benchmarks import zoo
from lissom.model import programs

FAMILIES = [
    "bert",
    "roberta",
    "distilbert",
    "albert",
    "mpnet",
    "modernbert",
    "deberta-v2",
    "t5",
    "gpt2",
    "qwen3",
    "clip_text_model",
    "torch",
]
# PyTorch cannot export T5 with open sizes any other way.
EXPORTS = [(x, how) for x in FAMILIES for how in ("torchscript", "dynamo") if (x, how) != ("t5", "dynamo")]
POOLED = ["average", "first", "last"]


def exported(family, exporter):
    if not (path := zoo.home() / "texts" / f"{family}-{exporter}.onnx").exists():
        from benchmarks.text_export import export

        path.parent.mkdir(parents=True, exist_ok=True)
        export(family, exporter, path)
    return path


def padded(length=19):
    """Full, padded on the right and on the left, with holes, one token, and all padding."""
    mask = np.ones((6, length), np.int64)
    mask[1, 7:] = mask[2, :9] = mask[3, [0, 4, 5, -1]] = mask[4, 1:] = mask[5] = 0
    return {"input_ids": np.random.default_rng(0).integers(3, 100, mask.shape) * mask, "attention_mask": mask}


def answers(path, feeds):
    session = onnxruntime.InferenceSession(path)
    return dict(zip((x.name for x in session.get_outputs()), session.run(None, feeds), strict=True))


def skips(model):
    return any(step.kernel == "live ranges" for program in programs(model) for step in program.steps)


@pytest.mark.parametrize(("family", "exporter"), EXPORTS)
def test_families(family, exporter):
    path, feeds = exported(family, exporter), padded()
    expected = answers(path, feeds)
    expected["tokens"] = np.where(feeds["attention_mask"][..., None], expected["tokens"], 0)
    # That export has the example's length baked into it.
    shapes = {name: x.shape for name, x in feeds.items()} if (family, exporter) == ("torch", "torchscript") else None
    for options in ({"outputs": POOLED}, {"skip_padding": True}):
        model = lissom.load(path, threads=1, cache=False, shapes=shapes, **options)
        for name, result in model.run(feeds).items():
            np.testing.assert_allclose(result, expected[name], atol=1e-4, err_msg=f"{name} with {options}")
        # DeBERTa's scores also read the tokens by their relative positions.
        assert skips(model) == (family != "deberta-v2"), options


def dynamic(source, target):
    quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QInt8)


def static(source, target):
    class Reader(quantization.CalibrationDataReader):
        samples = iter([padded()])

        def get_next(self):
            return next(self.samples, None)

    quantization.quantize_static(source, target, Reader(), op_types_to_quantize=["MatMul"], per_channel=True)


def four_bits(source, target):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=16)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def fused(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def pruned(source, target):
    model = onnx.load(source)
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 2:
            array = onnx.numpy_helper.to_array(tensor)
            kept = np.abs(array) > np.quantile(np.abs(array), 0.8)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array * kept, tensor.name))
    onnx.save(model, target)


@pytest.mark.parametrize("change", [dynamic, static, four_bits, fused, pruned])
def test_other_weights(change, tmp_path):
    source, feeds = exported("bert", "torchscript"), padded()
    change(source, path := tmp_path / "changed.onnx")
    is_real = feeds["attention_mask"][..., None]
    whole, plain = (lissom.load(x, threads=1, cache=False).run(feeds)["tokens"] * is_real for x in (path, source))
    model = lissom.load(path, threads=1, cache=False, skip_padding=True, outputs=["tokens"])
    result = model.run(feeds)["tokens"]
    assert skips(model)
    if change is dynamic:
        # Its ranges are those of the real tokens now, which rounds differently, but no worse.
        assert np.abs(result - plain).mean() < 1.1 * np.abs(whole - plain).mean()
    else:
        np.testing.assert_allclose(result, whole, atol=1e-4)
    assert skips(lissom.load(path, threads=1, cache=False, outputs=POOLED)) == (change is not dynamic)
