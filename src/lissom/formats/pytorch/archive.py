"""Reading a .pt2 file without running anything in it.

`torch.export.load` unpickles, loads shared libraries, imports the modules that a file names, and evaluates its text as
Python. So it never sees the user's file, but a copy with only raw tensors and a graph whose every string was checked.
"""

from __future__ import annotations

import io
import json
import re
import zipfile
from typing import Any, BinaryIO

import torch

from lissom.errors import LissomError, ModelError, UnsupportedError
from lissom.formats.pytorch.exporting import quietly, root_cause

_GRAPH, _SAMPLES = "models/model.json", "data/sample_inputs/model.pt"
_STAMPS = "archive_format", "archive_version", "byteorder", ".data/version"
_INDEXES = {"data/weights/": "model_weights_config.json", "data/constants/": "model_constants_config.json"}

_OPERATOR = re.compile(
    r"torch\.ops\.(higher_order\.[a-z]\w*|(aten|prims|onnx|onnx_symbolic|torchvision|quantized_decomposed)\.\w+\.\w+)"
    r"|_operator\.(getitem|eq|ne|[lg][et]|neg|pos|add|sub|mul|floordiv|truediv|mod|pow|and_|or_|[lr]shift)"
    r"|math\.(trunc|floor|ceil)|torch\._?sym_[a-z]+"
)
# SymPy's classes, applied to numbers and symbols. There is no attribute or built-in, and no text for them to parse.
_FORMULA = re.compile(
    r"(?:(?:[A-Z][A-Za-z]*|floor|ceiling|true|false|oo|int_oo|[a-z]+\d+)\b|[a-z]+=(?:True|False|\d+)\b"
    r"|'(?:[a-z]+\d+|-?[\d.]+(?:e[-+]?\d+)?)'|\d+\b|[-+*(), ])*+"
)
# The name of a tensor, node or argument. PyTorch pastes these into the source of the graph's `forward`.
_NAME, _PATH, _ANY = re.compile(r"\w*"), re.compile(r"[\w.:/+ -]*"), re.compile(".*", re.DOTALL)
_PATTERNS = {
    "target": _OPERATOR,
    "as_operator": _OPERATOR,
    "expr_str": _FORMULA,
    **dict.fromkeys(("as_string", "as_strings"), _ANY),
    **dict.fromkeys(("as_float", "as_floats"), re.compile("-?Infinity|NaN")),
    **dict.fromkeys(("parameter_name", "buffer_name", "tensor_constant_name"), _PATH),
}


def read_program(file: BinaryIO, name: str) -> tuple[Any, list[str]]:
    """The `ExportedProgram` in an archive, and its guards, which are kept from PyTorch since it would run them."""
    try:
        with zipfile.ZipFile(file) as archive:
            copy, guards = _inert_copy(archive, name)
        with quietly():
            return torch.export.load(copy), guards
    except (LissomError, MemoryError):
        raise
    except Exception as error:  # PyTorch's errors share no base class.
        raise ModelError(
            f"{name} is damaged, or PyTorch {torch.__version__} cannot read it: {root_cause(error)}"
        ) from error


def _inert_copy(archive: zipfile.ZipFile, name: str) -> tuple[io.BytesIO, list[str]]:
    members = {path.partition("/")[2]: path for path in archive.namelist()}
    if _GRAPH not in members and any(path.startswith("data/aotinductor/") for path in members):
        raise ModelError(f"{name} holds AOTInductor's compiled code; save the program with torch.export.save")
    if any(f"{folder}model.pt" in members for folder in _INDEXES):
        raise _would_run_code(name, "weights that an older PyTorch pickled")
    kept = dict.fromkeys(_STAMPS)
    for folder, index in _INDEXES.items():
        kept[folder + index] = None
        for tensor, entry in json.loads(archive.read(members[folder + index]))["config"].items():
            if entry["use_pickle"] or not re.fullmatch(r"(weight|tensor)_\d+", entry["path_name"]):
                raise _would_run_code(name, f"the pickled object {tensor!r}")
            _check(tensor, "parameter_name", name)
            kept[folder + entry["path_name"]] = None
    program = json.loads(archive.read(members[_GRAPH]))
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as inert:
        inert.writestr(f"inert/{_GRAPH}", json.dumps(_inert_program(program, name)))
        inert.writestr(f"inert/{_SAMPLES}", b"")
        for path in kept:
            inert.writestr(f"inert/{path}", archive.read(members[path]))
    copy.seek(0)
    return copy, [*map(str, program.get("guards_code", ()))]


def _inert_program(program: dict[str, Any], name: str) -> dict[str, Any]:
    """The parts of a serialised program that the ONNX exporter needs."""
    module = program["graph_module"]
    call = module["module_call_graph"][0]["signature"]
    trees = {key: json.dumps([1, _plain_tree(json.loads(call[key])[1])]) for key in ("in_spec", "out_spec")}
    return {
        **{key: program[key] for key in ("opset_version", "schema_version", "range_constraints")},
        "verifiers": ["TRAINING"],
        "graph_module": {
            **{key: _checked(module[key], key, name) for key in ("graph", "signature")},
            "module_call_graph": [{"fqn": "", "signature": {"inputs": [], "outputs": [], **trees}}],
        },
    }


def _checked(part: Any, key: str, name: str) -> Any:
    """A part of the JSON without its nodes' metadata. Each string must fit the pattern for its key."""
    if isinstance(part, list):
        return [_checked(element, key, name) for element in part]
    if isinstance(part, dict):
        for inner in part:
            _check(inner, "name", name)
        is_node = key == "nodes"
        return {inner: {} if is_node and inner == "metadata" else _checked(x, inner, name) for inner, x in part.items()}
    if isinstance(part, str):
        _check(part, key, name)
    return part


def _check(text: str, key: str, name: str) -> None:
    if not (pattern := _PATTERNS.get(key, _NAME)).fullmatch(text):
        if pattern is _OPERATOR:
            raise UnsupportedError(f"{name} calls {text!r}, which is not one of PyTorch's operators")
        raise _would_run_code(name, f"the text {text!r} as a {'size' if pattern is _FORMULA else 'name'}")


def _plain_tree(tree: dict[str, Any]) -> dict[str, Any]:
    """The nesting of arguments or results in tuples and dicts alone, since any other class would be imported."""
    if tree["type"] is None:
        return {"type": None, "context": None, "children_spec": []}
    children, context = [*map(_plain_tree, tree["children_spec"])], tree["context"]
    keys = json.loads(context) if isinstance(context, str) and context.startswith("[") else None
    has_keys = keys is not None and len(keys) == len(children) and all(str(key).isidentifier() for key in keys)
    kind, context = ("dict", json.dumps(keys)) if has_keys else ("tuple", "null")
    return {"type": f"builtins.{kind}", "context": context, "children_spec": children}


def _would_run_code(name: str, what: str) -> ModelError:
    return ModelError(
        f"{name} holds {what}, and reading that could run code; if you trust the file, pass torch.export.load(path)"
    )
