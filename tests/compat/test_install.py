"""`install()`, each time in a new interpreter."""

import subprocess
import sys

import onnx
import pytest

from formats.onnx.models import model, noise
from lissom.compat import onnxruntime as ort

# As if neither engine were installed.
HIDE = """
import importlib.machinery, sys
class Hiding(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(cls, name, *rest):
        return None if name in ("onnxruntime", "ai_edge_litert", "tflite_runtime") else super().find_spec(name, *rest)
    @classmethod
    def find_distributions(cls, context):
        return []
sys.meta_path[sys.meta_path.index(importlib.machinery.PathFinder)] = Hiding
"""
INSTALL = """
import lissom.compat.onnxruntime as ours
ours.install()
ours.install()
"""


def python(script):
    done = subprocess.run([sys.executable, "-c", script], text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("before", ["", HIDE, "import onnxruntime"], ids=["installed", "absent", "imported"])
def test_libraries_get_lissom_for_onnxruntime(classifier, before):
    ort.InferenceSession(classifier)
    done = python(f"""{before}{INSTALL}
import importlib.metadata, importlib.util, sys
import onnxruntime, onnxruntime.capi._pybind_state
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert onnxruntime is ours and InferenceSession is ours.InferenceSession
assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime").startswith("1.")
session = InferenceSession({str(classifier)!r})
try:
    session.run(None, {{}})
except InvalidArgument:
    print(session.run(["y"], {{"x": [[0, 0, 0]]}})[0].tolist(), session.get_modelmeta().custom_metadata_map["labels"])
assert "onnx" not in sys.modules, "a warm load needs no parser"
assert ("_real_onnxruntime" in sys.modules) == {before == "import onnxruntime"}, "inference needs no other engine"
""")
    assert done.stdout == "[[0.0, 0.0]] cat\ndog\n"
    assert ("imported before install()" in done.stderr) == (before == "import onnxruntime")


TOOLS = """
import os, onnx, onnxruntime
from onnxruntime.quantization import quant_pre_process
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from lissom.checking.peers import PEERS

def operators(model):
    return [node.op_type for node in model.graph.node]

quant_pre_process("model.onnx", "folded.onnx", skip_symbolic_shape=True)
assert operators(onnx.load("folded.onnx")) == ["MatMul"]
for quantizer in MatMulBnb4Quantizer(onnx.load("folded.onnx"), 0, 16), MatMulNBitsQuantizer("folded.onnx"):
    quantizer.process()
    print(operators(quantizer.model.model))
assert onnxruntime is ours and onnxruntime.quantization.quant_pre_process is quant_pre_process
assert onnxruntime.capi._pybind_state.quantize_matmul_4bits
assert any("onnxruntime" in name for name in os.listdir(onnxruntime.__spec__.submodule_search_locations[0] + "/capi"))
ours.InferenceSession = None
PEERS["onnxruntime"].load(Path("folded.onnx"), {"x": [[0] * 16]}, 1)
"""


@pytest.mark.parametrize("before", ["", "import onnxruntime.quantization"], ids=["installed", "imported"])
def test_the_real_tools_get_the_real_engine(tmp_path, before):
    proto = model("v = Neg(w) y = MatMul(x, v)", "float[n, 16] x", outputs="float[n, 2] y", w=noise(16, 2))
    onnx.save(proto, tmp_path / "model.onnx")
    done = python(f"import os; from pathlib import Path; os.chdir({str(tmp_path)!r}); {before}{INSTALL}{TOOLS}")
    assert done.stdout == "['MatMulBnb4']\n['MatMulNBits']\n"


@pytest.mark.parametrize("before", [HIDE, "import ai_edge_litert.interpreter"], ids=["absent", "imported"])
def test_libraries_get_lissom_for_litert(before):
    python(f"""{before}
import importlib.util, sys, lissom.compat.litert as ours
ours.install()
import tflite_runtime.interpreter as old
from ai_edge_litert import interpreter as new
from ai_edge_litert.interpreter import Interpreter
assert old is new is ours and Interpreter is ours.Interpreter and importlib.util.find_spec("tflite_runtime")
assert "ml_dtypes" not in sys.modules, "it is slow to import"
""")
