"""Convolution, pooling and resizing."""

from math import inf, nan
from typing import Any

import torch
import torch.nn.functional as F
from recorder import Recorder, integers, normal
from torch import Tensor


def record(case: Recorder) -> None:
    convolutions(case)
    pooling(case)
    resizing(case)


def convolve(input: Tensor, weight: Tensor, same: bool, padding: Any, **rest: Any) -> Tensor:
    op = F.conv1d if weight.dim() == 3 else F.conv2d
    return op(input, weight, padding="same" if same else padding, **rest)


def convolutions(case: Recorder) -> None:
    changes: dict[str, Any]
    line = {"bias": None, "stride": 1, "padding": 0, "dilation": 1, "groups": 1, "same": False}
    for changes in ({"stride": 2, "padding": 3, "bias": normal(4)}, {"same": True, "dilation": 3}):
        case("conv1d", convolve, input=normal(2, 3, 9), weight=normal(4, 3, 2), **line | changes)
    bytes_ = integers(256, 2, 5, dtype=torch.uint8)
    case("conv1d", convolve, input=bytes_, weight=bytes_[None, :, :3], **line)
    case.refused("conv1d", convolve, input=normal(3, 2), weight=normal(1, 3, 3), **line)

    plain = line | {"stride": [1, 1], "padding": [0, 0], "dilation": [1, 1]}
    for image, weight, changes in (
        ((2, 3, 5, 6), (4, 3, 3, 3), {"padding": [1, 1], "bias": normal(4)}),
        ((4, 7, 6), (6, 2, 2, 3), {"stride": [2, 3], "dilation": [2, 1], "groups": 2}),
        ((1, 17, 3, 4), (17, 1, 2, 3), {"same": True, "groups": 17}),
        ((2, 5, 3, 3), (3, 5, 1, 1), {"stride": [2, 2]}),
        ((0, 2, 3, 3), (3, 2, 2, 2), {}),
    ):
        case("conv2d", convolve, input=normal(*image), weight=normal(*weight), **plain | changes)
    halves = normal(2, 2, 3, 4, dtype=torch.bfloat16)
    case("conv2d", convolve, input=halves, weight=halves[..., :2], **plain)
    for changes in ({"groups": 2}, {"bias": normal(3)}, {"same": True, "stride": [2, 1]}):
        args = plain | changes
        case.refused("conv2d", convolve, input=normal(2, 4, 4), weight=normal(2, 2, 2, 2), **args)

    plain["output_padding"] = [0, 0]
    del plain["same"]
    op, call = "conv_transpose2d", F.conv_transpose2d
    for changes in (
        {"stride": [2, 3], "padding": [1, 0], "output_padding": [1, 2], "bias": normal(3)},
        {"stride": [4, 1], "dilation": [2, 2], "output_padding": [0, 1], "groups": 2},
    ):
        case(op, call, input=normal(1, 4, 3, 2), weight=normal(4, 3, 3, 2), **plain | changes)
    case(op, call, input=integers(9, 2, 2, 3), weight=integers(9, 2, 1, 2, 2), **plain)
    for changes in ({"output_padding": [1, 0]}, {"padding": [2, 0]}):
        case.refused(op, call, input=normal(1, 2, 2), weight=normal(1, 1, 3, 3), **plain | changes)


def pooling(case: Recorder) -> None:
    line = {"kernel_size": 2, "stride": 2, "padding": 1, "dilation": 1, "ceil_mode": True}
    case("max_pool1d", F.max_pool1d, input=normal(2, 2, 5), **line)
    case.refused("max_pool1d", F.max_pool1d, input=normal(2, 5), **line | {"padding": 2})

    window = {"kernel_size": [3, 2], "stride": [2, 1], "padding": [1, 1], "ceil_mode": True}
    special = torch.tensor([[[-inf, -inf, 1, nan], [-inf, -inf, nan, inf]]])
    for image in (normal(2, 2, 6, 3), integers(2, 2, 4, 4).float(), integers(9, 1, 4, 4) - 9):
        case("max_pool2d", F.max_pool2d, input=image, dilation=[1, 2], **window)
    case("max_pool2d", F.max_pool2d, input=special, dilation=[1, 1], **window)

    for image, counts, divisor in (
        (normal(2, 2, 6, 3), True, None),
        (normal(2, 6, 3), False, None),
        (normal(1, 5, 3, dtype=torch.float16), True, 5),
        (integers(40, 1, 6, 3) - 20, False, None),
    ):
        args = window | {"count_include_pad": counts, "divisor_override": divisor}
        case("avg_pool2d", F.avg_pool2d, input=image, **args)
    for size in ([1, 1], [3, 7], [0, 2]):
        args = {"input": normal(2, 5, 4), "output_size": size}
        constant = () if all(size) else ("input",)
        case("adaptive_avg_pool2d", F.adaptive_avg_pool2d, constant=constant, **args)
    case.refused("adaptive_avg_pool2d", F.adaptive_avg_pool2d, input=normal(2, 2), output_size=size)


def resizing(case: Recorder) -> None:
    def resize(align_corners: bool, **rest: Any) -> Tensor:
        return F.interpolate(align_corners=align_corners or None, **rest)

    for mode, aligned in (("nearest", False), ("bilinear", False), ("bilinear", True)):
        for size, factor in (([7, 1], None), (None, [0.6, 1.7])):
            args = {"size": size, "scale_factor": factor, "mode": mode, "align_corners": aligned}
            case("interpolate", resize, input=normal(1, 2, 4, 5), **args)
    args = {"size": [3, 5], "scale_factor": None, "mode": "nearest", "align_corners": False}
    case("interpolate", resize, input=integers(256, 1, 2, 4, 2, dtype=torch.uint8), **args)
    for changes in ({"size": [0, 1]}, {"size": None}, {"align_corners": True}):
        case.refused("interpolate", resize, input=normal(1, 1, 2, 2), **args | changes)
