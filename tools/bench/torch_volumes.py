"""The twins of the workloads on volumes."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from routes import Routes, rand, with_backward
from torch import Tensor

Sizes = tuple[int, ...]


def routes(op: Callable[..., Tensor], inputs: list[Tensor], backward: bool) -> Routes:
    """In both layouts, each with an upstream gradient that lies like its result."""
    last = [t.to(memory_format=torch.channels_last_3d) for t in inputs]
    make = with_backward if backward else partial
    return {"default": make(op, *inputs), "channels_last_3d": make(op, *last)}


def conv(x: Sizes, weight: Sizes, stride: Sizes, backward: bool) -> Routes:
    padding = tuple(taps // 2 for taps in weight[2:])
    op = partial(F.conv3d, stride=stride, padding=padding, groups=x[1] // weight[1])
    return routes(op, [rand(*x), rand(*weight)], backward)


def upsample(backward: bool) -> Routes:
    inputs = [rand(2, 64, 16, 16, 16), rand(64, 32, 2, 2, 2)]
    return routes(partial(F.conv_transpose3d, stride=2), inputs, backward)


def max_pool(backward: bool) -> Routes:
    return routes(partial(F.max_pool3d, kernel_size=2), [rand(2, 32, 32, 32, 32)], backward)


LAYERS: dict[str, Callable[[bool], Routes]] = {
    "conv3d/3x3x3": partial(conv, (1, 32, 32, 32, 32), (32, 32, 3, 3, 3), (1, 1, 1)),
    "conv3d/deep": partial(conv, (2, 128, 8, 8, 8), (128, 128, 3, 3, 3), (1, 1, 1)),
    "conv3d/first": partial(conv, (1, 1, 48, 48, 48), (32, 1, 3, 3, 3), (1, 1, 1)),
    "conv3d/strided": partial(conv, (2, 32, 32, 32, 32), (64, 32, 3, 3, 3), (2, 2, 2)),
    "conv3d/1x3x3": partial(conv, (2, 64, 8, 28, 28), (64, 64, 1, 3, 3), (1, 1, 1)),
    "conv3d/3x1x1": partial(conv, (2, 64, 8, 28, 28), (64, 64, 3, 1, 1), (1, 1, 1)),
    "conv3d/stem": partial(conv, (1, 3, 8, 112, 112), (64, 3, 3, 7, 7), (1, 2, 2)),
    "conv3d/depthwise": partial(conv, (2, 64, 8, 28, 28), (64, 1, 3, 3, 3), (1, 1, 1)),
    "conv_transpose3d/2x2x2": upsample,
    "max_pool3d/2x2x2": max_pool,
}

WORKLOADS: dict[str, Callable[[], Routes]] = {
    name + suffix: partial(layer, bool(suffix))
    for name, layer in LAYERS.items()
    for suffix in ("", "+backward")
}
