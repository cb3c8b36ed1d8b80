"""The twins of the workloads on complex numbers."""

from collections.abc import Callable

import torch
from routes import Routes, plain, rand, with_backward
from torch import Tensor

DIMS = 8, 257, 501


def randn(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.complex64)


def spectra() -> Tensor:
    return randn(*DIMS)


def power(z: Tensor) -> Tensor:
    return z.real.square() + z.imag.square()


def both_ways(op: Callable[..., Tensor], *inputs: Tensor) -> Routes:
    return {"default": with_backward(op, *inputs)}


WORKLOADS: dict[str, Callable[[], Routes]] = {
    "complex/mul": lambda: plain(torch.mul, spectra(), spectra()),
    "complex/mul+backward": lambda: both_ways(torch.mul, spectra(), spectra()),
    "complex/mask": lambda: plain(torch.mul, spectra(), rand(*DIMS)),
    "complex/mask+backward": lambda: both_ways(torch.mul, spectra(), rand(*DIMS)),
    "complex/div": lambda: plain(torch.div, spectra(), spectra()),
    "complex/abs": lambda: plain(torch.abs, spectra()),
    "complex/abs+backward": lambda: both_ways(torch.abs, spectra()),
    "complex/power": lambda: plain(power, spectra()),
    "complex/power+backward": lambda: both_ways(power, spectra()),
    "complex/angle": lambda: plain(torch.angle, spectra()),
    "complex/polar": lambda: plain(torch.polar, rand(*DIMS), rand(*DIMS)),
    "complex/exp": lambda: plain(torch.exp, spectra()),
    "complex/log": lambda: plain(torch.log, spectra()),
    "complex/sum": lambda: plain(torch.sum, spectra(), -1),
    "complex/matmul": lambda: plain(torch.matmul, randn(512, 512), randn(512, 512)),
    "complex/matvec": lambda: plain(torch.matmul, randn(1024, 1024), randn(1024, 1)),
}
