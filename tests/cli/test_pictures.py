import json
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import Base as Tag

from lissom.cli.inputs import InputFiles
from lissom.cli.labels import read_labels, top_classes
from lissom.cli.subject import Subject
from lissom.errors import InputError
from lissom.model import TensorInfo

RGB = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)
DEEP = np.arange(30, dtype=np.uint16).reshape(5, 6) * 2001


def read(image, shape, dtype="float32", path="x.png", mean=None, std=None, **saving):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **saving)
    return fed(path, shape, dtype, mean, std)


def fed(path, shape, dtype="float32", mean=None, std=None):
    return InputFiles([(None, path)], mean, std).read([TensorInfo("x", np.dtype(dtype), shape)], Subject(""))["x"]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((1, 3, 5, 6), RGB.transpose(2, 0, 1)[None]),
        (("n", 3, "h", "w"), RGB.transpose(2, 0, 1)[None]),
        (("n", "num_channels", "h", "w"), RGB.transpose(2, 0, 1)[None]),
        (("n", "h", "w", 3), RGB[None]),
        ((3, 5, "w"), RGB.transpose(2, 0, 1)),
        ((5, 6, 3), RGB),
    ],
)
def test_orders_of_axes(shape, expected):
    np.testing.assert_array_equal(read(RGB, shape), expected / np.float32(255), strict=True)


def test_dtypes_and_levels():
    shape, mean, std = (5, 6, 3), (0.4, 0.5, 0.6), (0.25,)
    np.testing.assert_allclose(read(RGB, shape, mean=mean, std=std), (RGB / 255 - mean) / std, atol=1e-6)
    np.testing.assert_array_equal(read(RGB, shape, "uint8"), RGB, strict=True)
    np.testing.assert_array_equal(read(RGB, shape, "int32"), RGB)
    np.testing.assert_array_equal(read(RGB, shape, "int8"), RGB.astype(int) - 128)


def test_levels_follow_a_quantised_inputs_scale(cli, save_model):
    text = "(int8[1, 5, 6, 3] x) => (float[1, 5, 6, 3] y) { y = DequantizeLinear(x, scale, zero) }"
    model = save_model(text, scale=np.array(0.02, np.float32), zero=np.array(-14, np.int8))
    Image.fromarray(RGB).save("x.png")
    cli("run", model, "-i", "x.png", "--mean", "127.5/255", "--std", "0.25", "-o", "out.npz")
    with np.load("out.npz") as outputs:
        np.testing.assert_allclose(outputs["y"][0], (RGB / 255 - 0.5) / 0.25, atol=0.0101)
    assert "exceed the range" in cli("run", model, "-i", "x.png", "--std", "0.1").stderr


def test_resizing_keeps_the_whole_picture():
    halves = np.repeat(np.uint8([[0] * 20 + [255] * 20]), 20, axis=0)
    assert read(halves, (1, 1, 2, 8), "uint8")[0, 0, 0, [0, 1, 6, 7]].tolist() == [0, 0, 255, 255]
    assert read(halves, (1, 3, 10, "w")).shape == (1, 3, 10, 20)


def test_exif_rotation():
    exif = Image.Exif()
    exif[0x0112] = 6
    np.testing.assert_array_equal(read(RGB, ("h", "w", 3), "uint8", exif=exif), np.rot90(RGB, -1))


@pytest.mark.parametrize("path", ["x.png", "x.tiff", "x.pgm"])
def test_sixteen_bits(path):
    np.testing.assert_allclose(read(DEEP, (3, 5, 6), path=path), [DEEP / 65535] * 3, atol=1e-7)


def test_sixteen_bits_with_a_transparent_grey():
    expected = np.where(DEEP == 2001, 1, DEEP / 65535)
    np.testing.assert_allclose(read(DEEP, (5, 6), transparency=2001), expected, atol=1 / 255)


def png(row, width, bits, colour_type, key):
    """One row, in which one colour is transparent."""
    header = struct.pack(">IIBB3x", width, 1, bits, colour_type)
    chunks = b"IHDR" + header, b"tRNS" + key, b"IDAT" + zlib.compress(b"\0" + row), b"IEND"
    body = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(body)


def test_transparent_colours_of_other_depths():
    Path("x.png").write_bytes(png(bytes([0b00_01_10_11]), 4, 2, 0, b"\0\1"))
    assert fed("x.png", (1, "h", "w"), "uint8").tolist() == [[[0, 255, 170, 255]]]
    Path("x.png").write_bytes(png(bytes(6), 1, 16, 2, bytes(6)))
    with pytest.raises(InputError, match="transparent colour of 16 bits"):
        fed("x.png", (1, "h", "w"))


def tiff(data, bits, photometric, samples=1, order="<", **more):
    """Six by five pixels in one strip, as Pillow would not write them."""
    tags = {"ImageWidth": 6, "ImageLength": 5, "BitsPerSample": bits, "SamplesPerPixel": samples, "StripOffsets": 8}
    tags |= {"PhotometricInterpretation": photometric, "StripByteCounts": len(data := bytes(data)), **more}
    given = sorted((Tag[name], value) for name, value in tags.items() if value is not None)
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in given)
    head = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HI", 42, 8 + len(data))
    return head + data + struct.pack(f"{order}H", len(given)) + entries + bytes(4)


TWELVE_BITS = np.packbits(DEEP[..., None] >> np.arange(15, 3, -1) & 1)
GREY, ALPHA = RGB[..., 0], RGB[..., 1]


@pytest.mark.parametrize(
    ("data", "expected", "within"),
    [
        (tiff(~DEEP, 16, 0), DEEP / 65535, 1e-7),
        (tiff(~DEEP, 16, 0, Orientation=6), np.rot90(DEEP, -1) / 65535, 1e-7),
        (tiff(DEEP.byteswap(), 16, 1, order=">"), DEEP / 65535, 1e-7),
        (tiff(TWELVE_BITS, 12, 1), (DEEP >> 4) / 4095, 1e-7),
        (tiff(~GREY, 8, 0), GREY / 255, 1e-7),
        (tiff(np.dstack([ALPHA * 0, ALPHA]), 8, 1, 2, ExtraSamples=1), ~ALPHA / 255, 1 / 255),
        (tiff(np.dstack([GREY * 0] * 3 + [~GREY]), 8, 5, 4), GREY / 255, 1e-7),
    ],
    ids=["white is 0", "turned", "big-endian", "12 bits", "8 bits", "premultiplied", "CMYK"],
)
def test_forms_of_tiff(data, expected, within):
    Path("x.tiff").write_bytes(data)
    np.testing.assert_allclose(fed("x.tiff", expected.shape), expected, atol=within)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (tiff(GREY.copy(), 8, 1, SampleFormat=2), "signed numbers"),
        (tiff(DEEP, 16, 1, SampleFormat=3), "floats"),
        (tiff(GREY.copy(), 8, None), "no PhotometricInterpretation"),
        (tiff(bytes(120), 8, 5, 4, InkSet=2), "not CMYK"),
        (tiff(GREY.copy(), 8, 3, ColorMap=255), "palette has entries of 8 bits"),
        (tiff(bytes(180), 16, 2, 3, PlanarConfiguration=2), "RGB TIFF of 3 x 16 bits in separate planes"),
        (tiff(bytes(120), 16, 0, 2, ExtraSamples=2), "WhiteIsZero TIFF of 2 x 16 bits"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_forms_of_tiff_that_are_refused(data, message):
    Path("x.tiff").write_bytes(data)
    with pytest.raises(InputError, match=message):
        fed("x.tiff", (5, 6))


def test_grey_palette_and_alpha():
    grey = RGB[..., 0]
    np.testing.assert_array_equal(read(grey, (3, 5, 6), "uint8"), [grey] * 3)
    np.testing.assert_allclose(read(RGB, (5, 6), "uint8"), RGB @ [0.299, 0.587, 0.114], atol=0.51)
    indexed = Image.frombytes("P", (2, 1), bytes([0, 1]))
    indexed.putpalette([10, 20, 30, 40, 50, 60])
    assert read(indexed, ("h", "w", 3), "uint8").tolist() == [[[10, 20, 30], [40, 50, 60]]]
    assert read(indexed, ("h", "w", 3), "uint8", transparency=1).tolist() == [[[10, 20, 30], [255, 255, 255]]]
    clear = np.uint8([[[0, 0, 0, 51]]])
    assert read(clear, ("h", "w", 3), "uint8").tolist() == [[[204] * 3]]
    assert read(clear, ("h", "w", 4), "uint8").tolist() == clear.tolist()


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        (("a", "b", "c", "d"), {}, "--shape"),
        ((1, 3, 5, 3), {}, "no one axis"),
        ((1, 8, 5, 6), {}, "no one axis"),
        ((2, 3, 5, 6), {}, "2 pictures at once"),
        (("batch", 784), {}, "batch of rows"),
        ((3, 5, 1 << 40), {}, "more memory"),
        ((90,), {}, "not a picture"),
        ((5, 6, 3), {"mean": (0.5, 0.5)}, "--mean has 2 numbers"),
        ((5, 6, 3), {"dtype": "int32", "std": (0.5,)}, "plain pixels"),
    ],
)
def test_inputs_that_take_no_such_picture(shape, options, message):
    with pytest.raises(InputError, match=message):
        read(RGB, shape, **options)


def test_bad_pictures_and_levels(cli, convolution, monkeypatch):
    Image.fromarray(RGB).save("x.png")
    Path("cut.png").write_bytes(Path("x.png").read_bytes()[:70])
    Image.fromarray(DEEP.astype(np.float32)).save("floats.tiff")
    assert "cannot decode" in cli("run", convolution, "-i", "cut.png", status=1).stderr
    assert ".npy" in cli("run", convolution, "-i", "floats.tiff", status=1).stderr
    for option, message in ("--mean=127.5", "127.5/255"), ("--std=0", "above 0"), ("--std=nan", "something like"):
        assert message in cli("run", convolution, "-i", "x.png", option, status=2).stderr
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert "pip install pillow" in cli("run", convolution, "-i", "x.png", status=1).stderr


def test_the_top_classes_of_a_picture(cli, report, save_model):
    model = save_model("(float[1, 3, 8, 8] x) => (float[1, 3, 1, 1] y) { y = GlobalAveragePool(x) }")
    Image.new("RGB", (9, 9), (51, 0, 255)).save("x.png")
    Path("labels.txt").write_text("red\ngreen\n[b]blue\n")
    (top,) = report("run", model, "-i", "x.png", "--labels", "labels.txt")["outputs"][0]["top"]
    assert [tuple(x.values()) for x in top] == [(2, "[b]blue", 1), (0, "red", pytest.approx(0.2)), (1, "green", 0)]
    assert "[b]blue" in cli("run", model, "-i", "x.png", "--labels", "labels.txt").stdout


def ranked(data, classes, path="labels.txt"):
    Path(path).write_bytes(data)
    (top,) = top_classes({"y": -np.arange(classes, dtype=np.int8)}, read_labels(path))["y"]
    return [x["label"] for x in top]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n", " \n\n"])
def test_labels_as_editors_save_them(encoding, newline):
    labels = ["crème brûlée", "a, b", "x y"]
    for end in "", newline * 2:
        assert ranked((newline.join(labels) + end).replace("x ", "x\u2028\xa0").encode(encoding), 3) == labels


def test_labels_that_count_otherwise():
    assert ranked(b"a\n\nb\n", 3) == ["a", "", "b"]
    assert ranked(b"background\na\nb\n", 3) == ["background", "a", "b"]
    assert ranked(b"background\na\nb\n", 2) == ["a", "b"]
    assert ranked(b"\n".join(b"%d" % n for n in range(9)), 9) == list("01234")
    for content in ["a", "b"], {"1": "b", "0": "a"}, {"id2label": {"0": "a", "1": "b"}, "size": 1.5}:
        assert ranked(json.dumps(content).encode(), 2, "labels.json") == ["a", "b"]


@pytest.mark.parametrize(
    ("data", "classes", "path", "message"),
    [
        (b"a\nb\n", 3, "labels.txt", '(?s)2 labels.*line "background"'),
        (b"name\na\nb\n", 2, "labels.txt", "'name' is a heading"),
        (b"a\ncr\xe8me\n", 2, "labels.txt", "line 2 is not UTF-8"),
        (b"\n\n", 2, "labels.txt", "no label"),
        (b'{"1": "a", "2": "b"}', 2, "labels.json", 'keys "0"'),
    ],
)
def test_labels_that_do_not_fit(data, classes, path, message):
    with pytest.raises(InputError, match=message):
        ranked(data, classes, path)
