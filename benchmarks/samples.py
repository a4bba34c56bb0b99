"""Real inputs for the zoo's models, prepared as each model expects. Noise never makes a detector fire."""

import io
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from skimage import data
from tokenizers import Tokenizer

PHOTOGRAPHS = ("chelsea", "coffee", "astronaut", "rocket")
LINES = ("The quick brown fox", "jumps over 13 lazy dogs", "Invoice 2048 is due", "Generated vector code")
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MAGIKA_HALF, MAGIKA_PADDING = 1024, 256


def photograph(name: str) -> Image.Image:
    """A photograph that ships with scikit-image."""
    return Image.fromarray(getattr(data, name)())


def face() -> Image.Image:
    return photograph("astronaut").crop((145, 40, 305, 200))


def hand() -> Image.Image:
    """A drawing of an open hand, since no bundled photograph shows one."""
    picture = Image.new("RGB", (224, 224), (60, 80, 110))
    pen, skin = ImageDraw.Draw(picture), (224, 172, 140)
    pen.rounded_rectangle((80, 105, 152, 185), 24, fill=skin)
    pen.rectangle((94, 170, 140, 224), fill=skin)
    fingers = [(92, 165, 46, 122), (90, 120, 76, 52), (108, 115, 106, 38), (127, 115, 133, 46), (143, 125, 160, 72)]
    for *root, x, y in fingers:
        pen.line((*root, x, y), fill=skin, width=16)
        pen.circle((x, y), 8, fill=skin)
    return picture.filter(ImageFilter.GaussianBlur(1))


def page(width: int, height: int) -> tuple[Image.Image, list[tuple[int, int]]]:
    """A printed page, and a point in the middle of each of its lines."""
    picture = Image.new("RGB", (width, height), "white")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(width // 16)
    middles = [(width // 2, height * (row + 1) // (len(LINES) + 1)) for row in range(len(LINES))]
    for middle, text in zip(middles, LINES, strict=True):
        pen.text(middle, text, fill="black", font=font, anchor="mm")
    return picture, middles


def printed_line(text: str, width: int) -> Image.Image:
    picture = Image.new("RGB", (width, 48), "white")
    ImageDraw.Draw(picture).text((6, 24), text, fill="black", font=ImageFont.load_default(30), anchor="lm")
    return picture


def nhwc(picture: Image.Image, side: int) -> np.ndarray:
    """The picture's central square as a batch of one, RGB in 0..255."""
    return np.asarray(ImageOps.fit(picture, (side, side)), np.float32)[None]


def for_imagenet(picture: Image.Image) -> np.ndarray:
    return _nchw((nhwc(picture, 224) / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION)


def for_yolox(picture: Image.Image) -> np.ndarray:
    """The picture letterboxed in grey, as BGR in 0..255."""
    boxed = ImageOps.pad(picture, (416, 416), color=(114, 114, 114), centering=(0, 0))
    return _nchw(nhwc(boxed, 416)[..., ::-1])


def for_ocr(pictures: Sequence[Image.Image]) -> np.ndarray:
    """The picture as BGR in -1..1."""
    return _nchw(np.stack(pictures)[..., ::-1] / 127.5 - 1)


def for_bert(sentences: Sequence[str], length: int) -> dict[str, np.ndarray]:
    """Sentences cut or padded to `length` tokens. MiniLM and DistilBERT share this vocabulary."""
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length)
    batch = tokenizer.encode_batch(sentences)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(row, field) for row in batch], np.int64) for name, field in fields.items()}


def files() -> list[bytes]:
    """Python, a PNG, and JSON short enough to be padded."""
    png = io.BytesIO()
    photograph("coffee").save(png, "PNG")
    records = json.dumps([{"text": line, "length": len(line)} for line in LINES], indent=2)
    return [Path(json.__file__).read_bytes(), png.getvalue(), records.encode()]


def for_magika(contents: Sequence[bytes]) -> np.ndarray:
    """The start and the end of each file, with any padding between them."""
    rows = np.full((len(contents), 2 * MAGIKA_HALF), MAGIKA_PADDING, np.int32)
    for row, content in zip(rows, contents, strict=True):
        start, end = content.lstrip()[:MAGIKA_HALF], content.rstrip()[-MAGIKA_HALF:]
        row[: len(start)], row[-len(end) :] = list(start), list(end)
    return rows


def _nchw(images: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32)
