"""Running a graph with AVX-512 and VNNI, which QEMU lacks: it is exported, linked, and run on bare metal in Bochs."""

import io
import re
from dataclasses import replace
from functools import cache, cached_property
from unittest import mock

from engine.bochs import pc
from engine.emulator import Emulated
from engine.toolchain import X86, call
from lissom.codegen import llvm
from lissom.codegen.workers import Unit, Workers
from lissom.compiler import Options
from lissom.export import build
from lissom.graph import Graph

# Instructions that Bochs gets wrong or lacks, each with another way to the result that Intel defines.
DETOURS = {
    # It scales a one-byte displacement of these by the wrong size.
    r"\t(vpextrw|vpinsrb)\s+(.*\()": r"\t{disp32} \1 \2",
    # It takes a shift by 15 for a shift by 16.
    r"\t(kshift[lr]w)\s+\$15, (%k\d), (%k\d)": r"\t\1 $14, \2, \3; \1 $1, \3, \3",
    # None of its processors has AVX-VNNI, which is another encoding of the same instructions.
    r"\{vex\}\s+vpdp": "{evex} vpdp",
}


def targets():
    """Real processors, under the names that the kernel tests ask for. Bochs 2.7 inverts the results of GFNI."""
    return {
        "host": _without("sapphirerapids", "gfni", "avx512fp16", "avx512bf16"),
        "tiny caches": replace(_without("icelake-server", "gfni"), l1_bytes=1 << 10, l2_bytes=8 << 10),
        "narrow": _without("alderlake", "gfni"),
        "wide": _without("znver4", "gfni", "avx512bf16", "sse4a"),
        "baseline": X86.target("skylake-avx512"),
    }


def _without(cpu, *features):
    """A processor whose kernels are written as always, but for which LLVM may not use these features."""
    target = X86.target(cpu)
    return replace(target, features=target.features + "".join(f",-{feature}" for feature in features))


class InBochs(Emulated):
    """One core does all the tasks."""

    def __init__(self, graph, options):
        def submit(_, text):
            return Unit(text, pc.assembled(with_detours(llvm.assembly(text, options.target))).read_bytes())

        # The model would refuse to start on a processor that lacks some of its target's features.
        arch = options.target.arch
        reports = arch.reports if options.target.runs_on(X86.target("tigerlake")) else lambda k: ()
        with mock.patch.object(Workers, "submit", submit), mock.patch.object(arch, "reports", reports):
            super().__init__(graph, options)

    @cached_property
    def library(self):
        return pc.program(_server(), self.write_object())

    def send(self, request):
        return io.BytesIO(pc.run(self.library + request)).read


def with_detours(assembly):
    for pattern, detour in DETOURS.items():
        assembly = re.sub(pattern, detour, assembly)
    return assembly


@cache
def _server():
    """The object file of serve.c. Any model's header will do for it."""
    folder = pc.folder()
    (folder / "net.h").write_text(build(Graph(), "net", Options(target=X86.target(None)), {}).header)
    flags = "-O1", "-ffreestanding", "-fno-stack-protector"
    call(X86.cc(), *flags, "-I", folder, "-c", pc.HERE / "serve.c", "-o", folder / "serve.o")
    return folder / "serve.o"
