"""A PC in Bochs, with no operating system. It stays on between programs, and is driven through Bochs's debugger."""

import atexit
import os
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from engine.toolchain import X86, call, tool

HERE = Path(__file__).parent
# The stack lies just below the program.
ADDRESSES = {"PAGE_TABLES": 1 << 20, "PROGRAM": 16 << 20, "REPLY": 48 << 20, "HEAP": 96 << 20, "MEMORY": 512 << 20}
SYMBOLS = [f"--defsym={name}={address}" for name, address in ADDRESSES.items()]
SECTOR = 512
# Whole cylinders of 16 tracks, and no more sectors than one command can read.
DISK_BYTES = 65 * 16 * 63 * SECTOR


@cache
def folder():
    atexit.register(shutil.rmtree, path := Path(tempfile.mkdtemp()))
    return path


def assembled(text, *flags):
    """An object file, which the next call overwrites."""
    call(_binutil("as"), *flags, "-o", folder() / "assembled.o", input=text)
    return folder() / "assembled.o"


def program(*objects):
    """The bytes to put on the disk. The firmware calls `serve`, which returns the length of what it left at REPLY."""
    return _linked("program", *SYMBOLS, "-T", HERE / "program.ld", *objects).read_bytes()


def run(data):
    """Run the program that the data starts with, and return its reply."""
    assert len(data) <= DISK_BYTES
    bochs = _bochs()
    with (folder() / "disk").open("r+b") as disk:
        disk.write(data)
    _debug(bochs, f"set rbx = {-(-len(data) // SECTOR)}")
    _debug(bochs, "continue")
    length = int(re.search(r"0x\w+", _debug(bochs, "calc rax"))[0], 16)
    _debug(bochs, f'writemem "reply" {ADDRESSES["REPLY"]} {length}')
    return (folder() / "reply").read_bytes()


@cache
def _bochs():
    _linked("rom", "-Ttext=0xF0000", assembled((HERE / "rom.s").read_text(), *SYMBOLS))
    with (folder() / "disk").open("wb") as disk:
        disk.truncate(DISK_BYTES)
    bochs = subprocess.Popen(
        [tool("bochs", "bochs-term"), "-f", HERE / "bochsrc"],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=folder(),
        env=os.environ | {"TERM": "dumb"},
    )
    atexit.register(bochs.wait)
    atexit.register(bochs.kill)
    _until_prompt(bochs)
    _debug(bochs, "continue")
    return bochs


def _debug(bochs, command):
    bochs.stdin.write(f"{command}\n".encode())
    return _until_prompt(bochs)


def _until_prompt(bochs):
    """What Bochs prints until it wants the next command. At a fault it prints the registers and the instruction."""
    printed = ""
    while not re.search(r"<bochs:\d+> $", printed):
        if not (more := bochs.stdout.read(1 << 16)):
            _bochs.cache_clear()
            raise AssertionError(f"the emulated machine stopped with {bochs.wait()}:\n{printed}")
        printed += more.decode()
    return printed


def _linked(name, *arguments):
    call(_binutil("ld"), "--oformat=binary", "--entry=0", *arguments, "-o", folder() / name)
    return folder() / name


def _binutil(name):
    return tool(f"{X86.triple}-{name}", "binutils-x86-64-linux-gnu")
