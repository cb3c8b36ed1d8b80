"""Indexing, padding and constructors."""

from math import nan
from typing import Any

import torch
import torch.nn.functional as F
from recorder import Recorder, integers, normal
from torch import Tensor, tensor


def record(case: Recorder) -> None:
    along_a_dim(case)
    advanced(case)
    rearranged(case)
    padded(case)
    constructed(case)


def along_a_dim(case: Recorder) -> None:
    select = torch.index_select
    case("index_select", select, input=normal(4, 9), dim=0, index=integers(4, 6))
    case("index_select", select, input=normal(2, 3), dim=-1, index=tensor(2, dtype=torch.int32))
    case.refused("index_select", select, input=normal(3), dim=0, index=tensor([-1]))
    case("gather", torch.gather, input=normal(3, 4), dim=1, index=integers(4, 2, 5))
    case("gather", torch.gather, input=normal(), dim=0, index=tensor([0, 0]))
    case.refused("gather", torch.gather, input=normal(2, 2), dim=1, index=integers(2, 3, 1))
    places = tensor([[2, 0], [1, 2]])
    case("scatter", torch.scatter, input=normal(3, 3), dim=0, index=places, src=normal(2, 2))
    case(
        "scatter",
        lambda **a: torch.scatter(*a.values()),
        input=normal(3),
        dim=0,
        index=places[0],
        src=2,
    )
    for dtype in (torch.float32, torch.bfloat16, torch.bool):
        x, source = normal(2, 3, dtype=dtype), normal(2, 4, dtype=dtype)
        case("scatter_add", torch.scatter_add, input=x, dim=1, index=integers(3, 2, 4), src=source)
    for x, source in ((normal(3, 9), normal(5, 9)), (integers(9, 3, 2), integers(9, 5, 2))):
        index, alpha = integers(3, 5), 2.5 if x.is_floating_point() else 2
        case("index_add", torch.index_add, input=x, dim=0, index=index, source=source, alpha=alpha)


def basic_index(input: Tensor, index: list[Any]) -> Tensor:
    def item(spelled: Any) -> Any:
        match spelled:
            case {"slice": bounds}:
                return slice(*bounds.values())
            case {"int": step}:
                return step
        return None if spelled == "newaxis" else ...

    return input[tuple(map(item, index))]


def advanced(case: Recorder) -> None:
    mask = tensor([[True, False, True], [False, True, False]])
    rows = tensor([[0], [-1]])
    for indices in ([rows], [rows, tensor([2, -3])], [mask], [mask, tensor([1])]):
        case(
            "index", lambda input, indices: input[*indices], input=normal(2, 3, 2), indices=indices
        )
        for accumulate in (False, True):
            x, values = normal(2, 3, 2), normal(1)
            case(
                "index_put",
                torch.index_put,
                input=x,
                indices=indices,
                values=values,
                accumulate=accumulate,
            )
    case("masked_fill", torch.masked_fill, input=normal(3), mask=mask, value=normal())
    case("masked_fill", torch.masked_fill, input=integers(9, 2, 3), mask=mask[0], value=2.5)
    case("masked_select", torch.masked_select, input=normal(2, 1, 3), mask=mask)
    for x in (tensor([[0.0, nan], [-0.0, 2.0]]), tensor(1), integers(2, 2, 3, 2)):
        case("nonzero", torch.nonzero, input=x)
    stepped = {"slice": {"start": -9, "stop": -1, "step": 2}}
    index = [{"int": -1}, "newaxis", "ellipsis", stepped]
    case("slice", basic_index, input=normal(2, 3, 6), index=index)
    case.refused("slice", basic_index, input=normal(2), index=[{"int": 2}])


def rearranged(case: Recorder) -> None:
    case("flip", torch.flip, input=normal(2, 3, 4), dims=[0, -1])
    case("roll", torch.roll, input=normal(3, 4), shifts=[-1, 6], dims=[0, 1])
    case("roll", torch.roll, input=normal(3, 4), shifts=[5], dims=None)
    case(
        "repeat",
        lambda input, repeats: input.repeat(repeats),
        input=normal(2, 3),
        repeats=[2, 1, 2],
    )
    for repeats, dim in ((2, None), (tensor([3]), 0), (tensor([1, 0, 2]), -1)):
        case(
            "repeat_interleave",
            torch.repeat_interleave,
            input=normal(2, 3),
            repeats=repeats,
            dim=dim,
        )
    for offset in (-1, 0, 9):
        case("tril", torch.tril, input=normal(2, 3, 4), diagonal=offset)
        case("triu", torch.triu, input=normal(3, 2) > 0, diagonal=offset)
        case("diagonal", torch.diagonal, input=normal(3, 2, 4), offset=offset, dim1=-1, dim2=0)
    case("diag", torch.diag, input=normal(2), diagonal=-1)
    case("diag", torch.diag, input=normal(3, 4), diagonal=2)
    for x, size in ((normal(7, 2), 3), (normal(2), 0), (normal(), 1)):
        case(
            "unfold", lambda input, **a: input.unfold(**a), input=x, dimension=0, size=size, step=2
        )
    case("movedim", torch.movedim, input=normal(2, 3, 4), source=[0, -1], destination=[1, 0])


def padded(case: Recorder) -> None:
    case("pad", F.pad, input=normal(2, 3), pad=[2, -1, 0, 1], mode="constant", value=1.5)
    case.refused("pad", F.pad, input=normal(3), pad=[-4, 2], mode="constant", value=0.0)
    for mode in ("reflect", "replicate"):
        case("pad", F.pad, input=normal(2, 3, 4), pad=[3, 1, -1, 2], mode=mode, value=0.0)
        case("pad", F.pad, input=normal(1, 4), pad=[-3, 3], mode=mode, value=0.0)
        case.refused("pad", F.pad, input=normal(4), pad=[1, 1], mode=mode, value=0.0)


def constructed(case: Recorder) -> None:
    for classes in (-1, 6):
        case(
            "one_hot",
            lambda **a: F.one_hot(*a.values()),
            input=integers(4, 2, 3),
            num_classes=classes,
        )
    case("arange", torch.arange, start=2**55, end=2**55 - 7, step=-3, dtype=None)
    case("arange", torch.arange, start=0, end=1, step=0.3, dtype=None)
    case("arange", torch.arange, start=0.5, end=4.2, step=2.0, dtype=torch.int64)
    case.refused("arange", torch.arange, start=0, end=-1, step=2, dtype=None)
    for steps, dtype in ((1, torch.float32), (7, torch.float64), (5, torch.int64)):
        case("linspace", torch.linspace, start=-2.7, end=4.3, steps=steps, dtype=dtype)
    case("eye", torch.eye, n=2, m=3, dtype=torch.bool)
    edges = tensor([[1.0, 2.0, 2.0], [0.0, 5.0, 9.0]])
    for right in (False, True):
        for sequence, x in (
            (edges, tensor([[2.0, nan], [-1.0, 9.0]])),
            (tensor([1, 2]), edges / 2),
        ):
            case(
                "searchsorted",
                torch.searchsorted,
                sorted_sequence=sequence,
                input=x.clone(),
                right=right,
            )
