"""`install()`, each time in a new interpreter."""

import subprocess
import sys

import pytest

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
""")
    assert done.stdout == "[[0.0, 0.0]] cat\ndog\n"
    assert ("imported before install()" in done.stderr) == (before == "import onnxruntime")


def test_the_real_tools_can_still_be_imported(classifier):
    quantized = str(classifier.with_name("quantized.onnx"))
    python(f"""{INSTALL}
from onnxruntime.quantization import quantize_dynamic
quantize_dynamic({str(classifier)!r}, {quantized!r})
""")
    assert b"MatMulInteger" in classifier.with_name("quantized.onnx").read_bytes()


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
