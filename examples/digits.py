"""Classify handwritten digits that the model has never seen. digits_train.py made the model."""

import statistics
import timeit
from pathlib import Path
from time import perf_counter

import numpy as np
from sklearn.datasets import load_digits

import lissom

MODEL = Path(__file__).with_name("digits.onnx")
HELD_OUT = 360
SHADES = " .:+#@"

Digits = tuple[np.ndarray, np.ndarray]


def split_digits() -> tuple[Digits, Digits]:
    """Images and labels to train on, and to test on."""
    digits = load_digits()
    images, labels = (digits.images[:, None] / 16).astype(np.float32), digits.target
    return (images[:-HELD_OUT], labels[:-HELD_OUT]), (images[-HELD_OUT:], labels[-HELD_OUT:])


def draw(images: np.ndarray, probabilities: np.ndarray) -> None:
    shades = np.rint(images[:, 0] * (len(SHADES) - 1)).astype(int)
    for row in range(shades.shape[1]):
        print("".join(2 * SHADES[shade] for shade in shades[:, row].flat))
    print("".join(f"{p.argmax()} ({p.max():.0%})".center(2 * shades.shape[2]) for p in probabilities))


def median_seconds(model, images: np.ndarray, repeat: int) -> float:
    return statistics.median(timeit.repeat(lambda: model(images), number=1, repeat=repeat))


def main() -> None:
    _, (images, labels) = split_digits()

    start = perf_counter()
    model = lissom.load(MODEL)
    print(f"Compiled {MODEL.name} for this processor in {perf_counter() - start:.2f} s\n")

    probabilities = model(images)
    draw(images[:5], probabilities[:5])

    right = np.count_nonzero(probabilities.argmax(axis=1) == labels)
    print(f"\nAccuracy: {right / len(labels):.1%} ({right} of {len(labels)} held-out digits)")
    print(f"One digit: {median_seconds(model, images[:1], repeat=1000) * 1e6:.0f} us")
    print(f"All {len(labels)} in one batch: {median_seconds(model, images, repeat=20) * 1e3:.2f} ms")


if __name__ == "__main__":
    main()
