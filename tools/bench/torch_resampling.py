"""The twins of the workloads that warp or resize images."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from routes import Routes, rand, with_backward
from torch import Tensor

IMAGES = (8, 3, 256, 256)
FEATURES = (8, 64, 64, 64)
PHOTOS = (4, 3, 720, 1280)

sample = partial(F.grid_sample, align_corners=False)
enlarge = partial(F.interpolate, scale_factor=2.0, mode="bicubic")
shrink = partial(F.interpolate, size=224, mode="bicubic", antialias=True)


def in_both_layouts(op: Callable[..., Tensor], backward: bool, x: Tensor, *rest: Tensor) -> Routes:
    layouts = {"nchw": x, "nhwc": x.contiguous(memory_format=torch.channels_last)}
    if backward:
        return {name: with_backward(op, y, *rest) for name, y in layouts.items()}
    return {name: partial(op, y, *rest) for name, y in layouts.items()}


def warp(dims: tuple[int, int, int, int], backward: bool) -> Routes:
    theta = torch.tensor([[0.96, -0.28, 0.0], [0.28, 0.96, 0.0]]).expand(dims[0], 2, 3)
    grid = F.affine_grid(theta, list(dims), align_corners=False)
    return in_both_layouts(sample, backward, rand(*dims), grid + rand(*grid.shape) * 0.02)


def resize(op: Callable[..., Tensor], dims: tuple[int, ...], backward: bool) -> Routes:
    return in_both_layouts(op, backward, rand(*dims))


def decoded_photos() -> Routes:
    photos = torch.randint(0, 256, PHOTOS, dtype=torch.uint8)
    return in_both_layouts(partial(shrink, mode="bilinear"), False, photos)


DIFFERENTIABLE: dict[str, Callable[[bool], Routes]] = {
    "grid_sample/images": partial(warp, IMAGES),
    "grid_sample/features": partial(warp, FEATURES),
    "resize/bicubic_images": partial(resize, enlarge, IMAGES),
    "resize/bicubic_features": partial(resize, enlarge, FEATURES),
    "resize/bicubic_antialias": partial(resize, shrink, PHOTOS),
}

WORKLOADS: dict[str, Callable[[], Routes]] = {
    name + suffix: partial(routes, bool(suffix))
    for name, routes in DIFFERENTIABLE.items()
    for suffix in ("", "+backward")
}
WORKLOADS["resize/bilinear_u8_nhwc"] = decoded_photos
