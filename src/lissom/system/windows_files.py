"""The functions of `posix_files.py`, by Windows' access control lists.

Python's own `open` would keep a file from being renamed, and would give it whatever rights its folder hands down.
"""

from __future__ import annotations

import contextlib
import ctypes
import msvcrt
import os
import struct
import sys
from collections.abc import Iterator
from ctypes import byref, c_void_p
from functools import cache
from pathlib import Path
from typing import NamedTuple

assert sys.platform == "win32"

from lissom.system.windows_api import THIS_PROCESS, advapi32, call, kernel32

# Rights. For a folder, WRITE_DATA and APPEND_DATA are those to add a file and a folder.
_READ_DATA, _WRITE_DATA, _APPEND_DATA, _DELETE_CHILD = 0x1, 0x2, 0x4, 0x40
_DELETE, _READ_CONTROL, _WRITE_DAC, _WRITE_OWNER = 1 << 16, 1 << 17, 1 << 18, 1 << 19
_GENERIC_ALL, _GENERIC_WRITE, _GENERIC_READ = 1 << 28, 1 << 30, 1 << 31
_ADDING = _WRITE_DATA | _APPEND_DATA | _GENERIC_WRITE
_REPLACING = _DELETE | _DELETE_CHILD | _WRITE_DAC | _WRITE_OWNER | _GENERIC_ALL

_EVERYONE = "S-1-1-0"
# The system, its administrators and its installer, and two names for an object's owner.
_TRUSTED = {
    "S-1-5-18",
    "S-1-5-32-544",
    "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464",
    "S-1-3-0",
    "S-1-3-4",
}
# Sandboxed applications, which need their user's right as well as their own. AppData has such entries.
_SANDBOXES = "S-1-15-"

_SHARE_ALL, _CREATE_NEW, _OPEN_EXISTING = 7, 1, 3
_OPEN_REPARSE_POINT, _OPEN_FOLDERS_TOO = 0x00200000, 0x02000000
_OWNER, _DACL = 1, 4
# An entry's type, flags and rights, which its user follows.
_ACE = struct.Struct("<BB2xI")
_ALLOWED, _CONDITIONALLY_ALLOWED, _INHERIT_ONLY = 0, 9, 8


class Access(NamedTuple):
    owner: str
    # The rights that are granted, by user or group. Denials are ignored, which errs on the safe side.
    grants: list[tuple[str, int]]

    def lets_others(self, rights: int) -> bool:
        users = {self.owner, *(user for user, granted in self.grants if granted & rights)}
        return any(not user.startswith(_SANDBOXES) for user in users - _TRUSTED - {_user()})


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ulong), ("descriptor", c_void_p), ("is_inherited", ctypes.c_int))


def open_to_read(path: Path) -> int:
    return _open(path, _GENERIC_READ)


def create(path: Path) -> int:
    with security(_sddl(is_public=False)) as attributes:
        return _open(path, _GENERIC_READ | _GENERIC_WRITE, _CREATE_NEW, byref(attributes))


def create_folder(path: Path, is_public: bool) -> None:
    with security(_sddl(is_public, inheritance="OICI")) as attributes:
        call(kernel32.CreateDirectoryW, str(path), byref(attributes))


def make_public(file: Path) -> None:
    set_access(file, _sddl(is_public=True))


def is_public(file: Path) -> bool:
    return any(user == _EVERYONE and rights & _READ_DATA for user, rights in _access_to(file).grants)


def can_add_to(folder: Path) -> bool:
    try:
        os.close(_open(folder, _WRITE_DATA, flags=_OPEN_FOLDERS_TOO))
    except OSError:
        return False
    return True


def others_can_write(place: Path | int, may_add: bool = False) -> bool:
    rights = _REPLACING if may_add else _REPLACING | _ADDING
    # By default every user may delete the root of a second drive, but nobody can.
    if isinstance(place, Path) and place == place.parent:
        rights &= ~_DELETE
    return _access_to(place).lets_others(rights)


def set_access(path: Path, sddl: str) -> None:
    with security(sddl) as attributes:
        call(advapi32.SetFileSecurityW, str(path), _DACL, attributes.descriptor)


@contextlib.contextmanager
def security(sddl: str) -> Iterator[_SecurityAttributes]:
    """The attributes that a text in the Security Descriptor Definition Language spells."""
    call(advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW, sddl, 1, byref(descriptor := c_void_p()), None)
    try:
        yield _SecurityAttributes(ctypes.sizeof(_SecurityAttributes), descriptor)
    finally:
        kernel32.LocalFree(descriptor)


def described(descriptor: c_void_p) -> Access:
    """What a security descriptor says."""
    owner, acl, flag = c_void_p(), c_void_p(), ctypes.c_int()
    call(advapi32.GetSecurityDescriptorOwner, descriptor, byref(owner), byref(flag))
    call(advapi32.GetSecurityDescriptorDacl, descriptor, byref(flag), byref(acl), byref(flag))
    # So it is on FAT.
    if not owner.value or not acl.value:
        return Access(_EVERYONE, [(_EVERYONE, ~0)])
    grants = []
    for number in range(ctypes.c_ushort.from_address(acl.value + 4).value):
        call(advapi32.GetAce, acl, number, byref(entry := ctypes.c_size_t()))
        kind, flags, rights = _ACE.unpack(ctypes.string_at(entry.value, _ACE.size))
        if kind in (_ALLOWED, _CONDITIONALLY_ALLOWED) and not flags & _INHERIT_ONLY:
            grants.append((_spelled(entry.value + _ACE.size), rights))
    return Access(_spelled(owner.value), grants)


def _access_to(place: Path | int) -> Access:
    with contextlib.ExitStack() as stack:
        if isinstance(place, Path):
            place = _open(place, _READ_CONTROL, flags=_OPEN_FOLDERS_TOO)
            stack.callback(os.close, place)
        handle, size = msvcrt.get_osfhandle(place), ctypes.c_ulong()
        # No list is longer than 64 KB.
        descriptor = ctypes.create_string_buffer(1 << 17)
        call(advapi32.GetKernelObjectSecurity, handle, _OWNER | _DACL, descriptor, len(descriptor), byref(size))
    return described(ctypes.cast(descriptor, c_void_p))


def _open(path: Path, rights: int, how: int = _OPEN_EXISTING, attributes: object = None, flags: int = 0) -> int:
    flags |= _OPEN_REPARSE_POINT
    handle = call(kernel32.CreateFileW, str(path), rights, _SHARE_ALL, attributes, how, flags, None)
    return msvcrt.open_osfhandle(handle, os.O_BINARY | os.O_NOINHERIT)


def _sddl(is_public: bool, inheritance: str = "") -> str:
    """A list that takes nothing from the parent's, and gives all rights to this user, the system and administrators."""
    own = "".join(f"(A;{inheritance};FA;;;{user})" for user in (_user(), "SY", "BA"))
    return f"D:P{own}{'(A;;FRFX;;;WD)' if is_public else ''}"


@cache
def _user() -> str:
    token_query, token_user, size = 8, 1, ctypes.c_ulong()
    call(advapi32.OpenProcessToken, THIS_PROCESS, token_query, byref(token := c_void_p()))
    try:
        # The address of the user's identifier, and then the identifier.
        words = (ctypes.c_size_t * 16)()
        call(advapi32.GetTokenInformation, token, token_user, words, ctypes.sizeof(words), byref(size))
    finally:
        call(kernel32.CloseHandle, token)
    return _spelled(words[0])


def _spelled(identifier: int) -> str:
    """The security identifier at an address, as text."""
    call(advapi32.ConvertSidToStringSidW, identifier, byref(text := ctypes.c_wchar_p()))
    try:
        return str(text.value)
    finally:
        kernel32.LocalFree(text)
