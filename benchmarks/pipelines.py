"""How well the hot loops fill Arm's pipes, by llvm-mca: python -m benchmarks.pipelines

These are estimates, and no timings: every load hits the first-level cache, and only the innermost loop counts. LLVM
has one model for all of Apple's cores, that of the A7 (Cyclone). So their code is also judged as Neoverse V2, which has
four pipes as they do.
"""

import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass

import click
import ml_dtypes
import numpy as np

from lissom import ops
from lissom.codegen import backend
from lissom.codegen.target import named
from lissom.compiler import Options
from lissom.compiler.assemble import assemble_graph
from lissom.graph import Graph, Value
from lissom.ir.dtypes import F32, I8, Array, DType
from lissom.lowerings.quantization import centred, dequantize

# The processor to compile for, and the one whose model judges the code.
CORES = {
    "Neoverse N1": ("neoverse-n1", "neoverse-n1"),
    "Neoverse V2": ("neoverse-v2", "neoverse-v2"),
    "M1 as Cyclone": ("apple-m1", "apple-m1"),
    "M1 as V2": ("apple-m1", "neoverse-v2"),
}
MULTIPLY_ADDS = {"fmla": 4, "smlal": 4, "smlal2": 4, "sdot": 16, "smmla": 32}
TURNS = 200

Loop = list[str]


def noise(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, F32)


def dense(x: Value) -> Value:
    return x @ x.graph.constant(noise(384, 384))


def sparse(x: Value) -> Value:
    weights = noise(384, 384)
    return x @ x.graph.constant(weights * (np.abs(weights) > 1.28))


def eight_bits(x: Value) -> Value:
    return centred(x) @ centred(x.graph.constant((20 * noise(384, 384)).astype(I8)))


def four_bits(x: Value) -> Value:
    weights = (2 * noise(384, 384)).clip(-8, 7).astype(I8).astype(ml_dtypes.int4)
    return x @ dequantize(
        x.graph.constant(weights), x.graph.constant(noise(12, 384)), None, 0, 32, allows_rounding=True
    )


def convolution(stride: int = 1, groups: int = 1) -> Callable[[Value], Value]:
    conv = ops.Conv(ops.Window((3, 3), (stride, stride), (1, 1), ((1, 1), (1, 1))), groups, channels_last=True)
    return lambda x: x.graph.add(conv, x, x.graph.constant(noise(64, 3, 3, 64 // groups)))


def attention(x: Value) -> Value:
    keys, values = (x.graph.input(name, F32, x.shape) for name in ("keys", "values"))
    return x.graph.add(ops.Softmax(2), x @ keys.transpose((0, 2, 1))) @ values


@dataclass(frozen=True)
class Case:
    layer: Callable[[Value], Value]
    shape: tuple[int, ...]
    dtype: DType = F32
    half: bool = False
    # Which loop to judge, among those with the most sums.
    which: int = 0

    def hot_loop(self, cpu: str) -> Loop:
        graph = Graph()
        graph.output("y", self.layer(graph.input("x", self.dtype, self.shape)))
        options = Options(target=named(cpu, "aarch64-linux-gnu"), half=self.half)
        assembly = assemble_graph(graph, options).module.assembly()
        found = re.findall(r"(?m)^(\.LBB\w+):\n((?:\t.*\n)*?\t(?:b\.\w+|cbnz)\t(?:\w+, )?)\1\n", assembly)
        loops = [re.sub(r"\t//.*\n", "", f"{body}.").splitlines() for _, body in found]
        # Winograd's transforms and the exponential multiply too, but they add and subtract as well.
        loops = [loop for loop in loops if not any(line.startswith(("\tfadd", "\tfsub")) for line in loop)]
        most = max(map(_sums, loops))
        return [loop for loop in loops if _sums(loop) == most][self.which]


CASES = {
    "float GEMM": Case(dense, (120, 384)),
    "float GEMV": Case(dense, (1, 384)),
    "convolution": Case(convolution(stride=2), (1, 48, 48, 64)),
    "Winograd": Case(convolution(), (1, 48, 48, 64)),
    "depthwise": Case(convolution(groups=64), (1, 64, 64, 64)),
    "attention, scores": Case(attention, (6, 192, 64)),
    "attention, values": Case(attention, (6, 192, 64), which=-1),
    "sparse, 80% zeros": Case(sparse, (128, 384)),
    "int8": Case(eight_bits, (120, 384), I8),
    "half": Case(dense, (120, 384), half=True),
    "4-bit, prompt": Case(four_bits, (64, 384)),
    "4-bit, token": Case(four_bits, (1, 384)),
}


def _products(loop: Loop) -> list[list[str]]:
    """The words of the instructions that do the loop's work. Beside integer products, `fmla` only scales."""
    products = [words for line in loop if (words := line.split())[0] in MULTIPLY_ADDS]
    return [words for words in products if words[0] != "fmla"] or products


def _sums(loop: Loop) -> tuple[bool, int]:
    products = _products(loop)
    return any(words[0] != "fmla" for words in products), len({words[1] for words in products})


def _report(mca: str, model: str, loop: Loop, label: str) -> float:
    """The figure after this label in llvm-mca's report."""
    command = [mca, "-mtriple=aarch64", f"-mcpu={model}", "-mattr=+sha3", f"-iterations={TURNS}"]
    report = subprocess.run(command, input="\n".join(loop), capture_output=True, text=True, check=True).stdout
    return float(report.partition(label)[2].split()[0])


def estimate(mca: str, case: Case, cpu: str, model: str) -> str:
    """The loop's share of the peak of its instruction, and its multiply-adds in a cycle."""
    products = _products(loop := case.hot_loop(cpu))
    cycles = _report(mca, model, loop, "Total Cycles:") / TURNS
    fewest = _report(mca, model, list(map(" ".join, products)), "Block RThroughput:")
    name = products[0][0]
    # A product of 16-bit integers takes four of their bytes.
    work = len(products) * MULTIPLY_ADDS[name] / (4 if case.half and name == "smmla" else 1)
    return f"{fewest / cycles:.0%}, {work / cycles:.1f} `{name}`"


@click.command()
@click.option("--mca", default="llvm-mca-19", show_default=True, help="The program. Each release has other models.")
def main(mca: str) -> None:
    """Print each loop's share of the peak, its multiply-adds in a cycle, and the instruction that does them."""
    if not shutil.which(mca):
        raise click.ClickException(f"{mca} is missing. Install Debian's llvm-19, or name another with --mca.")
    # As in the workers, which compile all but the smallest models.
    backend.binding().set_option("lissom", "-disable-lsr")
    print("| Loop |", " | ".join(CORES), "|")
    print("|---|" + "---|" * len(CORES))
    for name, case in CASES.items():
        print(f"| {name} |", " | ".join(estimate(mca, case, *core) for core in CORES.values()), "|")


if __name__ == "__main__":
    main()
