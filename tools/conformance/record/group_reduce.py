"""Further reductions, scans and sorting."""

from math import inf, nan

import torch
from recorder import Recorder, integers, normal


def record(case: Recorder) -> None:
    statistics(case)
    scans(case)
    orders(case)


def ties(*shape: int) -> torch.Tensor:
    return integers(4, *shape, dtype=torch.float32)


def statistics(case: Recorder) -> None:
    for op in ("var", "std"):
        call = getattr(torch, op)
        case(op, call, input=normal(2, 3, 4), dim=[0, -1], keepdim=True, correction=1.0)
        case(op, call, input=normal(40), dim=None, keepdim=False, correction=0.0)
        case.refused(op, call, input=normal(2), dim=[1], keepdim=False, correction=1.0)

    def norm(input: torch.Tensor, dim: list[int], keepdim: bool, ord: float) -> torch.Tensor:
        result: torch.Tensor = torch.linalg.vector_norm(input, ord, dim, keepdim)
        return result

    for order in (0.5, 1.0, 2.0, 3.0, -1.0, inf, -inf):
        case("vector_norm", norm, input=ties(3, 4) - 1, dim=[1], keepdim=False, ord=order)
    case("logsumexp", torch.logsumexp, input=normal(2, 40) * 9, dim=[1], keepdim=False)
    case("logsumexp", torch.logsumexp, input=integers(9, 2, 3), dim=[0], keepdim=True)
    case("nansum", torch.nansum, input=torch.tensor([1, nan, 2]), dim=None, keepdim=False)
    case("count_nonzero", torch.count_nonzero, input=ties(2, 40), dim=[1])
    for op in ("all", "any"):
        for dtype in (torch.bool, torch.uint8):
            case(
                op, getattr(torch, op), input=integers(2, 2, 9, dtype=dtype), dim=[0], keepdim=False
            )


def scans(case: Recorder) -> None:
    for dim in (0, -1):
        for x in (ties(4, 5), normal(4, 5), integers(9, 4, 5, dtype=torch.uint8)):
            case("prod", torch.prod, input=x, dim=dim, keepdim=False, dtype=None)
            case("cumsum", torch.cumsum, input=x, dim=dim, dtype=None)
            case("cumprod", torch.cumprod, input=x, dim=dim, dtype=None)
        case("cummax", torch.cummax, input=ties(4, 5), dim=dim)
        case("cummin", torch.cummin, input=ties(4, 5), dim=dim)


def orders(case: Recorder) -> None:
    for op in ("max", "min", "median"):
        x = normal(3, 4) if op == "median" else ties(3, 4)
        case(f"{op}_dim", getattr(torch, op), input=x, dim=1, keepdim=False)
        case.refused(f"{op}_dim", getattr(torch, op), input=normal(2, 0), dim=1, keepdim=False)
    case("median", torch.median, input=ties(2, 5))
    for flag in (False, True):
        case("sort", torch.sort, input=ties(6, 2), dim=0, descending=flag, stable=True)
        case("argsort", torch.argsort, input=ties(2, 6), dim=-1, descending=flag, stable=True)
        case("topk", torch.topk, input=normal(2, 50), k=3, dim=-1, largest=flag)
    case.refused("topk", torch.topk, input=normal(2), k=3, dim=0, largest=True)
