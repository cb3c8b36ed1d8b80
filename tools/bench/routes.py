"""What the twins of all workloads share."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

Call = Callable[[], object]
Routes = dict[str, Call]  # equivalent ways to compute one workload
K, M = 1 << 10, 1 << 20


def rand(*shape: int) -> Tensor:
    return torch.rand(shape) * 2 - 1


def plain(op: Callable[..., object], *args: object, **kwargs: object) -> Routes:
    return {"default": partial(op, *args, **kwargs)}


def with_backward(op: Callable[..., Tensor], *inputs: Tensor) -> Call:
    """A call that also finds the gradients of `inputs`, from a fixed upstream gradient.

    The name of its workload ends in `+backward`, which turns recording on.
    """
    leaves = [x.detach().requires_grad_() for x in inputs]
    upstream = torch.rand_like(op(*leaves))
    return lambda: torch.autograd.grad(op(*leaves), leaves, upstream)
