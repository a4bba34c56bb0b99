"""The cache's promises, where access control lists keep them."""

import os
import sys
from ctypes import c_void_p
from pathlib import Path

import pytest

if sys.platform != "win32":
    pytest.skip("needs Windows", allow_module_level=True)

import lissom
from cache.layers import assert_right, entries, folder, kept, miss, remove
from formats.onnx.models import model
from lissom.cache.folder import find
from lissom.system import windows_files as files

SMALL = model("y = Neg(x)", "float[2] x")
OWN = f"D:P(A;;FA;;;{files._user()})"


def test_the_default_folder_is_the_users_own_and_trusted(monkeypatch):
    monkeypatch.delenv("LISSOM_CACHE_DIR")
    assert find().path == Path(os.environ["LOCALAPPDATA"], "lissom/Cache").resolve()


def test_files_are_private_in_a_parent_that_hands_down_rights(path, tmp_path, monkeypatch):
    files.set_access(tmp_path, f"{OWN}(A;OICI;FRFX;;;WD)")
    monkeypatch.setenv("LISSOM_CACHE_DIR", str(tmp_path / "new/cache"))
    lissom.load(path)
    assert files.is_public(tmp_path) and kept() and kept("weights") and kept("source")
    assert not any(map(files.is_public, (tmp_path / "new", folder(), *folder().iterdir())))


@pytest.mark.parametrize("where", ["parent", "parent/cache", "parent/cache/*.program"])
@pytest.mark.parametrize(("rights", "is_trusted"), [("FRFX", True), ("FA", False)])
def test_what_others_can_write_is_ignored_with_a_warning(tmp_path, monkeypatch, caplog, where, rights, is_trusted):
    monkeypatch.setenv("LISSOM_CACHE_DIR", str(tmp_path / "parent/cache"))
    lissom.load(SMALL, cache=True)
    (changed,) = tmp_path.glob(where)
    files.set_access(changed, f"{OWN}(A;;{rights};;;WD)")
    assert (miss(caplog, SMALL) is None) == is_trusted
    assert ("other users can write" in caplog.text) != is_trusted


# Wine keeps only what POSIX permissions can say, so these are judged without a file.
@pytest.mark.parametrize(
    ("sddl", "can_add", "can_replace"),
    [
        pytest.param("O:SYD:P(A;OICI;FA;;;BA)(A;OICI;0x1200a9;;;BU)", False, False, id="readable"),
        pytest.param("O:SYD:P(A;OICI;FA;;;SY)(A;OICIIO;0xe0010000;;;AU)(A;;0x4;;;AU)", True, False, id="system drive"),
        pytest.param("O:BAD:(A;OICI;0x1301bf;;;AU)", True, True, id="modifiable"),
        pytest.param("O:BAD:(A;;WD;;;BU)", False, True, id="list can be changed"),
        pytest.param("O:BAD:(A;;FA;;;S-1-15-3-1)", False, False, id="sandbox"),
        pytest.param("O:S-1-5-21-1-2-3-4D:(A;;FA;;;SY)", True, True, id="another owner"),
        pytest.param("O:BA", True, True, id="no list"),
    ],
)
def test_what_a_list_lets_others_do(sddl, can_add, can_replace):
    with files.security(sddl) as attributes:
        access = files.described(c_void_p(attributes.descriptor))
    assert (access.lets_others(files._ADDING), access.lets_others(files._REPLACING)) == (can_add, can_replace)


def test_names_are_freed_and_taken_again_while_their_files_are_mapped(path):
    first = lissom.load(path)
    remove(*entries())
    assert_right(lissom.load(path))
    assert_right(lissom.load(path, cache="require"))
    assert_right(first, rows=1)
