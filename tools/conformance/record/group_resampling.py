"""Warping, resizing and shuffling."""

from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from recorder import Recorder, normal
from torch import Tensor


def resize(align_corners: bool, **rest: Any) -> Tensor:
    return F.interpolate(align_corners=align_corners or None, **rest)


def record(case: Recorder) -> None:
    modes = product(("nearest", "bilinear", "bicubic"), ("zeros", "border", "reflection"))
    for nth, (mode, padding) in enumerate(modes):
        args: dict[str, Any] = {"mode": mode, "padding_mode": padding, "align_corners": nth % 2 > 0}
        case(
            "grid_sample", F.grid_sample, input=normal(1, 2, 3, 4), grid=normal(1, 2, 3, 2), **args
        )
        if mode == "bilinear":
            volume = normal(1, 1, 2, 3, 4)
            case("grid_sample", F.grid_sample, input=volume, grid=normal(1, 2, 1, 3, 3), **args)
    case(
        "affine_grid", F.affine_grid, theta=normal(2, 2, 3), size=[2, 1, 1, 3], align_corners=False
    )
    for mode, sizes, size, aligned, antialias in (
        ("nearest-exact", [3, 2, 4], [2, 3, 3], False, False),
        ("area", [7], [3], False, False),
        ("trilinear", [3, 2, 4], [2, 3, 3], True, False),
        ("bicubic", [3, 7], [5, 3], False, False),
        ("bicubic", [3, 7], [5, 3], False, True),
        ("bilinear", [3, 7], [5, 3], True, True),
    ):
        args = {"size": size, "mode": mode, "align_corners": aligned, "antialias": antialias}
        case("resize", resize, input=normal(1, 2, *sizes), scale_factor=None, **args)
    case("pixel_shuffle", torch.pixel_shuffle, input=normal(8, 1, 2), upscale_factor=2)
    case("pixel_unshuffle", torch.pixel_unshuffle, input=normal(2, 2, 4), downscale_factor=2)
