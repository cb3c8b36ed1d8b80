"""Ops that are a few others put together."""

from math import inf, nan

import torch
import torch.nn.functional as F
from recorder import Recorder, integers, normal
from torch import Tensor


def record(case: Recorder) -> None:
    shapes(case)
    counts(case)
    layers(case)


def meshgrid(tensors: list[Tensor]) -> tuple[Tensor, ...]:
    return torch.meshgrid(tensors, indexing="ij")


def shapes(case: Recorder) -> None:
    case("unflatten", torch.unflatten, input=normal(2, 6, 2), dim=-2, sizes=[-1, 3])
    case("unflatten", torch.unflatten, input=normal(0, 6), dim=1, sizes=[2, -1])
    for sizes in ([4, -1], []):
        case.refused("unflatten", torch.unflatten, input=normal(2, 6), dim=1, sizes=sizes)
    case("meshgrid", meshgrid, tensors=[normal(2), normal(), normal(3)])
    case("meshgrid", meshgrid, tensors=[integers(9, 0), integers(9, 2)])
    case.refused("meshgrid", meshgrid, tensors=[normal(2, 2)])
    bytes_, bools = (integers(2, 5, 2, dtype=dtype) for dtype in (torch.uint8, torch.bool))
    for x in (normal(3, 4), normal(1, 2), bytes_, bools):
        case("diff", torch.diff, input=x, dim=0)
    case.refused("diff", torch.diff, input=normal(), dim=-1)


def counts(case: Recorder) -> None:
    for x, least in ((integers(9, 30), 0), (integers(3, 5, dtype=torch.uint8), 6)):
        case("bincount", torch.bincount, input=x, minlength=least)
        case("bincount", torch.bincount, input=x[:0], minlength=least)
    for x in (integers(3, 4) - 3, integers(3, 2, 2), normal(2)):
        case.refused("bincount", torch.bincount, input=x, minlength=0)
    special = torch.tensor([nan, 1, inf, nan, 1, -inf])
    for x in (integers(6, 4, 3), integers(2, 5, dtype=torch.bool), special, normal(), normal(0, 2)):
        case("unique", torch.unique, input=x, constant=("input",))


def layers(case: Recorder) -> None:
    wide = torch.cat([normal(13) * 9, torch.tensor([-inf, -200, 0, 200, inf])])
    for x in (wide, normal(9, dtype=torch.float64), normal(9, dtype=torch.bfloat16)):
        case("logsigmoid", F.logsigmoid, input=x)
    case.refused("logsigmoid", F.logsigmoid, input=integers(3, 2))
    window = {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}
    for x, counted in ((normal(2, 2, 6), True), (normal(2, 6), False)):
        case("avg_pool1d", F.avg_pool1d, input=x, count_include_pad=counted, **window)
    case.refused("avg_pool1d", F.avg_pool1d, input=normal(6), count_include_pad=True, **window)
    for x, size in ((normal(2, 2, 5), 3), (normal(2, 5), 1), (normal(2, 3), 7)):
        case("adaptive_avg_pool1d", F.adaptive_avg_pool1d, input=x, output_size=size)
