"""The twins of the workloads of graphs and point clouds."""

from collections.abc import Callable
from functools import partial

import torch
from routes import Routes, rand, with_backward
from torch import Tensor

NODES, EDGES = 20_000, 300_000
Ops = dict[str, Callable[..., Tensor]]


def timed(ops: Ops, inputs: list[Tensor], backward: bool) -> Routes:
    if backward:
        return {name: with_backward(op, *inputs) for name, op in ops.items()}
    return {name: partial(op, *inputs) for name, op in ops.items()}


def aggregate(reduce: str, width: int, backward: bool) -> Routes:
    """Messages of width 1 are a vector, which PyTorch scatters sooner than a column."""
    to = torch.randint(NODES, (EDGES,))
    row = () if width == 1 else (width,)
    index = to if width == 1 else to[:, None].expand(-1, width)
    nodes = torch.zeros(NODES, *row)

    def mean_of_sums(messages: Tensor) -> Tensor:
        counts = torch.bincount(to, minlength=NODES).clamp_min_(1)
        return nodes.scatter_add(0, index, messages) / (counts[:, None] if row else counts)

    ops: Ops = {
        "default": partial(
            nodes.scatter_reduce, 0, index, reduce=reduce, include_self=reduce == "sum"
        )
    }
    if reduce == "sum":
        ops["scatter_add"] = partial(nodes.scatter_add, 0, index)
        ops["index_add"] = partial(nodes.index_add, 0, to)
    if reduce == "mean":
        ops["scatter_add"] = mean_of_sums
    return timed(ops, [rand(EDGES, *row)], backward)


def cdist(points: int, width: int, p: float, backward: bool) -> Routes:
    """For p = 2 the default is a matrix product, which loses the digits of close points."""
    ops: Ops = {"default": partial(torch.cdist, p=p)}
    if p == 2 and width < 16:
        ops["direct"] = partial(torch.cdist, compute_mode="donot_use_mm_for_euclid_dist")
    return timed(ops, [rand(points, width), rand(points, width)], backward)


BUILDERS: dict[str, Callable[[bool], Routes]] = {
    f"scatter_reduce/{reduce}_{width}": partial(aggregate, reduce, width)
    for reduce in ("amax", "mean", "sum")
    for width in (1, 4, 64)
}
BUILDERS |= {
    "cdist/2000x128": partial(cdist, 2000, 128, 2.0),
    "cdist/512x768": partial(cdist, 512, 768, 2.0),
    "cdist/4096x3": partial(cdist, 4096, 3, 2.0),
    "cdist/p1_1000x64": partial(cdist, 1000, 64, 1.0),
}
WORKLOADS: dict[str, Callable[[], Routes]] = {
    name + suffix: partial(build, bool(suffix))
    for name, build in BUILDERS.items()
    for suffix in ("", "+backward")
}
