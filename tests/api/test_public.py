"""What is public must work in every later release, so public.txt pins it.

After adding to it on purpose, run `python tests/api/test_public.py > tests/api/public.txt`. No line may go.
"""

import enum
import inspect
from pathlib import Path

import click

import lissom
from lissom.builder.tensor import GraphTensor
from lissom.cli import main
from lissom.compat import litert, onnx_backend, onnxruntime
from lissom.decoding import Decoder, Stream
from lissom.model import Model, TensorInfo
from lissom.runtime.profile import StepProfile


def signature(function):
    """Without annotations, which may be respelled."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters if each.name != "self"])


def described(name, thing, is_exported=True):
    if not inspect.isclass(thing):
        yield f"{name}{signature(thing) if callable(thing) else ''}"
    elif issubclass(thing, Exception):
        yield f"{name} < {thing.__base__.__name__}"
    else:
        if issubclass(thing, enum.Enum):
            yield from (f"{name}.{label} = {member.value!r}" for label, member in thing.__members__.items())
        elif is_exported:
            yield f"{name}{signature(thing)}"
        labels = {*vars(thing), *getattr(thing, "__dataclass_fields__", ())} - {*getattr(thing, "__members__", ())}
        for label in labels:
            if not label.startswith("_"):
                yield from described(f"{name}.{label}", getattr(thing, label, None))


def python_names():
    for module in (lissom, onnxruntime, litert):
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name))
    for name in ("is_compatible", "prepare", "run_model", "run_node", "supports_device"):
        yield from described(f"{onnx_backend.__name__}.{name}", getattr(onnx_backend, name))
    # Users get these from functions, and never name them.
    for kind in (Model, TensorInfo, StepProfile, GraphTensor, Decoder, Stream):
        yield from described(kind.__name__, kind, is_exported=False)
    graph = lissom.Graph()
    graph.output("y", graph.input("x", [1]))
    for thing in (graph, lissom.load(graph), lissom.Tensor([1])):
        yield from (f"{type(thing).__name__}.{name}" for name in vars(thing) if not name.startswith("_"))


def command_lines(name, command):
    yield " ".join([name, *(each.name.upper() for each in command.params if isinstance(each, click.Argument))])
    for option in command.params:
        if isinstance(option, click.Option):
            for flag in (*option.opts, *option.secondary_opts):
                choices = getattr(option.type, "choices", [] if option.is_flag else ["VALUE"])
                yield from [f"{name} {flag} {choice}" for choice in choices] or [f"{name} {flag}"]
    if isinstance(command, click.Group):
        context = click.Context(command)
        for part in command.list_commands(context):
            yield from command_lines(f"{name} {part}", command.get_command(context, part))


def public():
    return sorted({*python_names(), *command_lines("lissom", main)})


def test_the_public_interface_is_as_pinned():
    assert public() == Path(__file__).with_name("public.txt").read_text().splitlines()


def test_the_package_shows_only_what_it_exports():
    assert dir(lissom) == sorted(lissom.__all__)
    assert [getattr(lissom, name).__name__ for name in lissom.__all__] == lissom.__all__


if __name__ == "__main__":
    print(*public(), sep="\n")
