import json
import pickle
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from lissom.cli.inputs import InputFiles
from lissom.cli.subject import Subject
from lissom.errors import InputError
from lissom.model import TensorInfo

X, GAIN, Y = np.float32([[1, 2, 3], [-4, -5, 6]]), np.float32(2), [2, 0, 0, 10]


def read(path, dtype="float32", shape=("n",)):
    return InputFiles([(None, str(path))]).read([TensorInfo("x", np.dtype(dtype), shape)], Subject(""))["x"]


def read_json(text, *declared):
    Path("x.json").write_text(text)
    return read("x.json", *declared)


def save_tensor(path, array, name=None):
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save_tensor(onnx.numpy_helper.from_array(np.asarray(array), name), path)


@pytest.mark.parametrize(
    "given",
    [
        ["named.npz"],
        ["positional.npz"],
        ["x=named.npz", "gain=named.npz"],
        ["both.json"],
        ["x=x.json", "gain=gain.pb"],
        ["named/input_0.pb", "x=a=b.npy"],
        ["named"],
        ["unnamed"],
    ],
)
def test_every_kind_of_file(report, affine, given):
    np.savez("named.npz", gain=GAIN, x=X)
    np.savez_compressed("positional.npz", X, GAIN)
    np.save("a=b.npy", np.asfortranarray(X.astype(">f4")))
    Path("both.json").write_text(json.dumps({"gain": 2, "x": X.tolist()}))
    Path("x.json").write_text(json.dumps(X.tolist()))
    save_tensor("gain.pb", GAIN)
    for number, (name, array) in enumerate({"x": X, "gain": GAIN}.items()):
        save_tensor(f"unnamed/input_{number}.pb", array)
        save_tensor(f"named/input_{1 - number}.pb", array, name)
    found = report("run", affine, *(f"--input={text}" for text in given))
    assert (found["random_inputs"], found["outputs"][0]["first"]) == ([], Y)


@pytest.mark.parametrize("command", [["bench"], ["check"], ["cache", "warm"], ["convert"]])
def test_other_commands_take_them_too(cli, affine, command):
    Path("both.json").write_text(json.dumps({"gain": 2, "x": X.tolist()}))
    assert "random" not in cli(*command, affine, *["new.onnx"] * ("convert" in command), "-i", "both.json").stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_json_as_editors_save_it(encoding):
    Path("x.JSON").write_bytes('\r\n{\r\n\t"x": [1.5, 2]\r\n}\r\n'.encode(encoding))
    assert read("x.JSON").tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("text", "dtype", "expected"),
    [
        ("[9007199254740993, 9007199254740993.0, 1e3]", "int64", [2**53 + 1, 2**53 + 1, 1000]),
        ("[18446744073709551615, 0]", "uint64", [2**64 - 1, 0]),
        ("[true, 0, 1.0]", "bool", [True, False, True]),
        ("[-8, 7]", ml_dtypes.int4, [-8, 7]),
        ("[-Infinity, 0.5, true]", "float16", [-np.inf, 0.5, 1]),
        ("[0.1]", "float64", [0.1]),
        ('["a", "1"]', object, ["a", "1"]),
    ],
)
def test_json_is_exact(text, dtype, expected):
    array = read_json(text, dtype)
    assert (array.dtype, array.tolist()) == (dtype, expected)


def test_an_empty_list_takes_the_inner_sizes():
    assert read_json("[]", "float32", ("n", 3)).shape == (0, 3)


def test_a_rounded_integer_is_announced(capsys):
    read_json("[16777217]")
    assert "rounds 16777217 to 16777216" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "dtype", "message"),
    [
        ("[[1, 2], [3, 4.5]]", "int64", r"cannot hold 4.5 at \[1, 1\]"),
        ("[1.00000000000000000001]", "int64", "cannot hold"),
        ("[9223372036854775808]", "int64", "cannot hold 9223372036854775808"),
        ("[1e999999999]", "int64", "cannot hold"),
        ("[NaN]", "int32", "cannot hold NaN"),
        ("[-1]", "uint8", "cannot hold -1"),
        ("[2]", "bool", "cannot hold 2"),
        ("[1e39]", "float32", "cannot hold"),
        (f"[{10**400}]", "float64", "cannot hold"),
        ("[1, null]", "float32", r"cannot hold null at \[1\]"),
        ('["1"]', "float32", 'cannot hold "1"'),
        ('[{"a": 1.5}]', "float32", "cannot hold"),
        ("[1]", object, "strings"),
        ("[[1, 2], [3]]", "float32", "ragged"),
        ("[[1], [[2]]]", "float32", "ragged"),
        ("[[], 1]", "float32", "ragged"),
        ('{"x": [1], "x": [2]}', "float32", "'x' appears twice"),
        ('{"x": [1], "z": [2]}', "float32", "'z' is not among"),
        ("{}", "float32", "holds no input"),
        ("[1, 2] [3]", "float32", "not valid JSON.*line 1"),
        ("[" * 100_000, "float32", "not valid JSON"),
        ("", "float32", "empty"),
    ],
    ids=lambda x: str(x)[:20],
)
def test_json_that_does_not_fit(text, dtype, message):
    with pytest.raises(InputError, match=f"^x.json: .*{message}"):
        read_json(text, dtype)


@pytest.mark.parametrize(
    ("array", "dtype"), [(np.float64([0.5]), "float32"), (np.int64([7]), "int32"), (np.float32([3]), "uint8")]
)
def test_another_dtype_is_converted_aloud(array, dtype, capsys):
    np.save("x.npy", array)
    assert (read("x.npy", dtype).dtype, read("x.npy", dtype)) == (dtype, array)
    assert f"converted {array.dtype}[1] to {dtype}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("array", "dtype"),
    [
        (np.float32([0.5]), "int64"),
        (np.float64([2.0**63]), "int64"),
        (np.int64([2**31]), "int32"),
        (np.int8([-1]), "uint8"),
        (np.int64(2), "bool"),
        (np.float64([1e300]), "float32"),
        (np.complex64([1j]), "float32"),
        (np.array(["1"]), "float32"),
    ],
)
def test_a_conversion_loses_nothing(array, dtype):
    np.save("x.npy", array)
    with pytest.raises(InputError, match=r"cannot hold|must have dtype"):
        read("x.npy", dtype)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_pickles_are_refused_unopened():
    np.save("x.npy", np.array([Trap()]))
    np.savez("x.npz", x=np.array([Trap()]))
    Path("x.pkl").write_bytes(pickle.dumps(Trap()))
    with zipfile.ZipFile("x.pt", "w") as archive:
        archive.write("x.pkl")
    for path in "x.npy", "x.npz", "x.pkl", "x.pt":
        with pytest.raises(InputError, match="it is not a"):
            read(path)
    assert not Path("sprung").exists()


@pytest.mark.parametrize("path", ["x.npy", "x.npz", "x.pb"])
def test_damaged_files(path):
    np.save("x.npy", X)
    np.savez_compressed("x.npz", x=X)
    save_tensor("x.pb", X, "x")
    whole, refusals = Path(path).read_bytes(), 0
    for at in range(len(whole)):
        for data in whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]:
            Path(path).write_bytes(data)
            try:
                read(path)
            except InputError:
                refusals += 1
    assert refusals >= len(whole)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-i", "x.npy"], "say which input it is for"),
        (["-i", "x=x.npy", "-i", "both.npz"], "'x' is given twice"),
        (["-i", "both.npz", "--value", "gain=1"], "'gain' is fixed by --value"),
        (["-i", "z=both.npz"], "it has no 'z', but 'x', 'gain'"),
        (["-i", "."], "has no input_0.pb"),
        (["-i", "short"], "the model takes 'x', 'gain'"),
        (["-i", "x=x.npy", "--mean", "0.5"], "are for pictures"),
        (["-i", "both.npz", "-o", "both.npz"], "never overwritten"),
        (["-o", "out.npy"], "must end in .npz"),
    ],
)
def test_files_that_do_not_fit_the_model(cli, affine, arguments, message):
    np.save("x.npy", X)
    np.savez("both.npz", x=X, gain=GAIN)
    save_tensor("short/input_0.pb", X)
    assert message in cli("run", affine, *arguments, status=1).stderr
