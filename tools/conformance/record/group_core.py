"""Arithmetic, comparisons, basic reductions, products, shapes, softmax and casts."""

from math import inf, nan

import torch
import torch.nn.functional as F
from recorder import Recorder, integers, normal, positive


def record(case: Recorder) -> None:
    arithmetic(case)
    choices(case)
    reductions(case)
    shapes(case)
    networks(case)


def arithmetic(case: Recorder) -> None:
    case("add", torch.add, input=normal(3, 1), other=normal(4), alpha=1)
    case("add", torch.add, input=normal(5), other=integers(9, 5), alpha=2.5)
    case("add", torch.add, input=integers(256, 5, dtype=torch.uint8), other=200, alpha=1)
    case("sub", torch.sub, input=normal(2, 3), other=normal(dtype=torch.float64), alpha=1)
    case("sub", torch.sub, input=1.5, other=normal(4), alpha=3)
    case("mul", torch.mul, input=normal(2, 3), other=normal(2, 1))
    case("mul", torch.mul, input=normal(5, dtype=torch.bfloat16), other=1.5)
    case("div", torch.div, input=2, other=positive(5), rounding_mode=None)
    for mode in (None, "floor", "trunc"):
        case("div", torch.div, input=normal(7) * 5, other=positive(7), rounding_mode=mode)
        case("div", torch.div, input=integers(20, 7) - 10, other=-3, rounding_mode=mode)
    case("pow", torch.pow, input=positive(2, 3), exponent=normal(3))
    case("pow", torch.pow, input=torch.tensor([0.0, 0.0, 2.0]), exponent=torch.tensor([0.0, 2, 0]))
    case("pow", lambda input, exponent: input**exponent, input=2.0, exponent=normal(4))
    for exponent in (0, 2, 3, 0.5, -1, 1.7):
        case("pow", torch.pow, input=positive(4), exponent=exponent)
    for op in ("neg", "abs", "relu", "exp", "tanh", "sigmoid"):
        case(op, getattr(torch, op), input=normal(19) * 2)
        special = torch.tensor([0.0, -inf, inf, nan, 1e-30, -100])
        case(op, getattr(torch, op), input=special, constant=("input",))
    for op in ("sqrt", "log"):
        case(op, getattr(torch, op), input=positive(19))
        case(op, getattr(torch, op), input=integers(9, 5) - 2)
    for dtype in (torch.bool, torch.int32, torch.float16, torch.bfloat16, torch.float64):
        case("to", lambda input, dtype: input.to(dtype), input=normal(6) * 9, dtype=dtype)
    case.refused("mul", torch.mul, input=normal(4, 5), other=normal(5, 4))


def choices(case: Recorder) -> None:
    def ties(*shape: int) -> torch.Tensor:
        return integers(4, *shape, dtype=torch.float32)

    for op in ("eq", "ne", "lt", "le", "gt", "ge", "maximum", "minimum"):
        case(op, getattr(torch, op), input=ties(3, 4), other=ties(4))
    case("eq", torch.eq, input=torch.tensor([0.1, 0.2], dtype=torch.bfloat16), other=0.1)
    case("where", torch.where, condition=normal(3, 1) > 0, input=normal(4), other=normal(3, 4))
    case("where", torch.where, condition=normal(5) > 0, input=integers(9, 5), other=0.5)
    for low, high in ((1, 2.0), (None, 2), (1.0, None), (2, 1), (1, 1)):
        case("clamp", torch.clamp, input=ties(12), min=low, max=high)
    case("clamp", torch.clamp, input=ties(90), min=ties(90), max=ties(90))
    case("clamp", torch.clamp, input=ties(12), min=None, max=ties(12))


def reductions(case: Recorder) -> None:
    for dim, keepdim in ((None, False), ([0, -1], True), ([1], False)):
        for op in ("sum", "mean"):
            case(
                op, getattr(torch, op), input=normal(2, 3, 4), dim=dim, keepdim=keepdim, dtype=None
            )
    case("sum", torch.sum, input=normal(9) > 0, dim=None, keepdim=False, dtype=None)
    case("mean", torch.mean, input=normal(2, 0), dim=[1], keepdim=False, dtype=None)
    for op in ("amax", "amin"):
        case(op, getattr(torch, op), input=integers(3, 3, 5).float(), dim=[1], keepdim=False)
        case.refused(op, getattr(torch, op), input=normal(3, 0), dim=[1], keepdim=False)
    for op in ("argmax", "argmin"):
        for along in (None, 0):
            case(op, getattr(torch, op), input=integers(3, 4, 5), dim=along, keepdim=True)


def shapes(case: Recorder) -> None:
    case("cat", torch.cat, tensors=[normal(2, 1), normal(0), integers(5, 2, 3)], dim=-1)
    case("stack", torch.stack, tensors=[normal(2, 3), normal(2, 3)], dim=1)
    case("reshape", torch.reshape, input=normal(2, 3, 2), shape=[-1, 4])
    case("permute", torch.permute, input=normal(2, 3, 4), dims=[2, 0, -2])
    case("transpose", torch.transpose, input=normal(2, 3, 4), dim0=0, dim1=-1)
    case("squeeze", torch.squeeze, input=normal(1, 3, 1), dim=[0, 1])
    case("unsqueeze", torch.unsqueeze, input=normal(2, 3), dim=-2)
    case("flatten", torch.flatten, input=normal(2, 3, 4), start_dim=1, end_dim=-1)
    case("expand", lambda input, size: input.expand(size), input=normal(3, 1), size=[2, -1, 2])
    case("narrow", torch.narrow, input=normal(3, 5), dim=1, start=-4, length=2)
    case("select", torch.select, input=normal(3, 5), dim=0, index=-1)
    case("split", lambda input, **a: input.split(**a), input=normal(2, 5), split_size=2, dim=1)
    case("split_with_sizes", torch.split_with_sizes, input=normal(5), split_sizes=[1, 0, 4], dim=0)
    case("chunk", torch.chunk, input=normal(6, 2), chunks=4, dim=0)
    case("unbind", torch.unbind, input=normal(2, 3), dim=1)
    case.refused("cat", torch.cat, tensors=[normal(2, 3), normal(3, 2)], dim=0)
    case.refused("reshape", torch.reshape, input=normal(4), shape=[2, 2, 2])
    case.refused("narrow", torch.narrow, input=normal(3), dim=0, start=2, length=2)


def networks(case: Recorder) -> None:
    for left, right in (([4], [4]), ([3, 4], [4]), ([4], [2, 4, 3]), ([2, 1, 3, 4], [2, 4, 2])):
        case("matmul", torch.matmul, input=normal(*left), other=normal(*right))
    case("linear", F.linear, input=normal(2, 3, 4), weight=normal(5, 4), bias=normal(5))
    for op in ("softmax", "log_softmax"):
        for dim in (0, -1):
            case(op, getattr(torch, op), input=normal(3, 18) * 3, dim=dim)
    for reduction in ("none", "mean", "sum"):
        case("mse_loss", F.mse_loss, input=normal(2, 3), target=normal(2, 3), reduction=reduction)
        for target, weight, ignored, smoothing in (
            (integers(3, 4, 2), None, -100, 0.0),
            (integers(3, 4, 2), None, 1, 0.0),
            (integers(3, 4, 2), positive(3), 1, 0.2),
            (positive(4, 3, 2), positive(3), -100, 0.1),
        ):
            options = {"weight": weight, "ignore_index": ignored, "label_smoothing": smoothing}
            args = {"input": normal(4, 3, 2), "target": target, "reduction": reduction, **options}
            case("cross_entropy", F.cross_entropy, constant=("weight",), **args)
    case.refused("matmul", torch.matmul, input=normal(4, 5), other=normal(6, 7))
