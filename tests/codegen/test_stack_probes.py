"""Windows grows a stack only when its next page is touched, so a large frame must touch them all."""

import ctypes
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lissom.codegen import Emitter, Val
from lissom.codegen.llvm import Library
from lissom.codegen.module import Module
from lissom.codegen.target import host, named
from lissom.ir.dtypes import I64, U8

PAGE = 4096


def with_frame(target, nbytes):
    """A module whose function `f` touches the lowest byte of its frame, and gives that byte's address."""
    module, k = Module(target), Emitter(target)
    k.emit(f"store volatile i8 1, {(room := k.local(U8, nbytes))}")
    k.leave(Val(k, I64, None, k.instruction(f"ptrtoint {room} to i64")))
    module.export("f", "i64", "", k)
    return module


@pytest.mark.parametrize(("cpu", "triple"), [("x86-64-v4", "x86_64-windows"), (None, "aarch64-windows")])
@pytest.mark.parametrize("nbytes", [1024, PAGE - 128, 3 * PAGE])
def test_a_frame_that_could_skip_a_page_calls_our_own_probe(cpu, triple, nbytes):
    text = with_frame(named(cpu, triple), nbytes).assembly()
    assert re.search(r"^__chkstk:", text, re.M) and not re.search(r"\.globl\s+__chkstk", text)
    assert bool(re.search(r"(callq|bl|movabsq)\s+\$?__chkstk", text)) == (nbytes > 1024)


@pytest.mark.skipif(sys.platform != "win32", reason="needs Windows' guard pages")
def test_a_guard_page_within_a_frame_is_touched():
    """Wine commits a whole stack at once, so the test lays a guard of its own. A touch moves it one page down."""
    libraries = [Library([with_frame(host(), n).object_code()], ["f"]) for n in (8, 64 * PAGE)]
    small, large = (ctypes.CFUNCTYPE(ctypes.c_size_t)(library.address("f")) for library in libraries)
    kernel32, commit, writable, guard = ctypes.windll.kernel32, 0x1000, 0x4, 0x100

    def is_guarded(page):
        words = (ctypes.c_uint32 * 12)()
        assert kernel32.VirtualQuery(ctypes.c_void_p(page), words, 48)
        return bool(words[9] & guard)

    def on_a_new_stack():
        middle = small() - 32 * PAGE
        kernel32.VirtualAlloc(ctypes.c_void_p(middle), 1, commit, writable | guard)
        assert is_guarded(middle)
        assert not any(map(is_guarded, range(large(), middle + PAGE, PAGE)))

    with ThreadPoolExecutor(1) as thread:
        thread.submit(on_a_new_stack).result()
