"""Tiny text encoders, in the ways that exporters spell their masks, heads and pooling."""

from dataclasses import dataclass

import numpy as np

from engine.harness import noise, weights
from lissom import ops
from lissom.graph import build
from lissom.graph.value import pointwise
from lissom.ir.dtypes import BOOL, F32, I64

WIDTH, HEADS, LOWEST = 16, 2, float(np.finfo(F32).min)


def batch(length=21):
    """Features and a mask: full, padded on the right and on the left, with holes, one token, and all padding."""
    mask = np.ones((6, length), I64)
    mask[1, length // 3 :] = mask[2, : length // 2] = mask[3, [0, 1, 4, 5, -1]] = mask[4, 1:] = mask[5] = 0
    return noise((*mask.shape, WIDTH)), mask


def additive(fill):
    return lambda scores, mask: scores + (1 - mask.cast(F32).unsqueeze(1, 2)) * fill


def filled(fill):
    return lambda scores, mask: build.where(mask.cast(BOOL).unsqueeze(1, 2), scores, fill)


def within(ahead, behind, fill=LOWEST):
    """A mask that also limits how far each query looks."""

    def masked(scores, mask):
        lead = build.iota(scores, 3) - build.iota(scores, 2)
        shown = (lead <= ahead) & (lead >= -behind) & mask.cast(BOOL).unsqueeze(1, 2)
        return scores + build.where(shown, scores.graph.constant(0, F32), fill)

    return masked


def first_token(x, mask):
    return x.narrow(1, 0, 1).squeeze(1)


def last_real_token(x, mask):
    last = x.graph.add(ops.ArgReduce("max", 1, last=True), mask).squeeze(1)
    return x.graph.add(ops.Gather(0), x, build.iota(last, 0), last)


def mean(x, mask):
    shares = mask.cast(F32).unsqueeze(2)
    return build.reduce("sum", x * shares, [1]) / pointwise("max", build.reduce("sum", shares, [1]), 1e-9)


def every_token(x, mask):
    return x


def norm(x):
    return x.graph.add(ops.Norm((x.rank - 1,), 1e-5), x) * (1 + weights(x, WIDTH) * 0.1) + weights(x, WIDTH) * 0.1


def linear(x, gain=1.0):
    return x @ (weights(x, WIDTH, WIDTH) * (gain / 4)) + weights(x, WIDTH)


@dataclass(frozen=True)
class Encoder:
    hide: object = additive(LOWEST)
    pool: object = first_token
    # "texts" first, "tokens" first, "flat" rows, or "merged", with the heads in the first axis of attention.
    layout: str = "texts"
    after: object = None
    project: object = linear
    depth: int = 2

    def __call__(self, x, mask):
        x = norm(x + pointwise("sin", build.iota(x, 1).cast(F32)))
        inner = {"tokens": lambda: x.move_axis(1, 0), "flat": lambda: x.reshape((-1, WIDTH))}.get(
            self.layout, lambda: x
        )()
        for _ in range(self.depth):
            inner = norm(inner + pointwise("gelu", self.project(self.attend(inner, mask, x.shape))))
        return self.pool(inner.move_axis(1, 0) if self.layout == "tokens" else inner.reshape(x.shape), mask)

    def attend(self, x, mask, shape):
        texts, length, _ = shape
        apart = (texts, HEADS, length, WIDTH // HEADS)

        def heads():
            y = self.project(x)
            y = y.move_axis(1, 0) if self.layout == "tokens" else y
            y = y.reshape((texts, length, HEADS, WIDTH // HEADS)).move_axis(2, 1)
            return y.reshape((texts * HEADS, *apart[2:])) if self.layout == "merged" else y

        scores = heads() @ heads().move_axis(-1, -2) * 0.35
        scores = self.hide(scores.reshape((texts, HEADS, length, length)), mask).reshape(scores.shape)
        shares = x.graph.add(ops.Softmax(scores.rank - 1), scores)
        mixed = ((self.after(shares) if self.after else shares) @ heads()).reshape(apart).move_axis(1, 2)
        return (mixed.move_axis(1, 0) if self.layout == "tokens" else mixed).reshape(x.shape)


def clear_nan(x):
    return build.where(pointwise("is_nan", x), 0, x)
