"""The twins of the workloads of special functions and distributions."""

from collections.abc import Callable

import torch
from routes import K, M, Routes, plain, rand, with_backward
from torch import Tensor
from torch.distributions import Beta, Categorical, Gamma, Normal


def positive(*shape: int) -> Tensor:
    return torch.rand(shape) * 20 + 0.1


def both_ways(op: Callable[..., Tensor], *inputs: Tensor) -> Routes:
    return {"default": with_backward(op, *inputs)}


def normal_step(loc: Tensor, scale: Tensor) -> Tensor:
    policy = Normal(loc, scale)
    density: Tensor = policy.log_prob(policy.sample())
    return density


def normal_log_prob() -> Routes:
    actions = rand(4 * K, 32)
    return both_ways(lambda *given: Normal(*given).log_prob(actions), rand(4 * K, 32), positive(32))


def categorical() -> Routes:
    actions = torch.randint(18, (4 * K,))

    def objective(logits: Tensor) -> Tensor:
        policy = Categorical(logits=logits)
        total: Tensor = policy.log_prob(actions) + policy.entropy()
        return total

    return both_ways(objective, rand(4 * K, 18))


def beta_log_prob() -> Routes:
    values = torch.empty(64 * K).uniform_(0.01, 0.99)
    return both_ways(lambda a, b: Beta(a, b).log_prob(values), positive(64 * K), positive(64 * K))


WORKLOADS: dict[str, Callable[[], Routes]] = {
    "special/lgamma_1m": lambda: plain(torch.lgamma, positive(M)),
    "special/lgamma_1m+backward": lambda: both_ways(torch.lgamma, positive(M)),
    "special/digamma_1m": lambda: plain(torch.digamma, 10 * rand(M)),
    "special/polygamma_64k": lambda: plain(torch.polygamma, 2, positive(64 * K)),
    "special/erfc_1m": lambda: plain(torch.erfc, 4 * rand(M)),
    "special/erfinv_1m": lambda: plain(torch.erfinv, rand(M)),
    "special/logit_1m": lambda: plain(torch.logit, torch.rand(M)),
    "special/log_ndtr_1m+backward": lambda: both_ways(torch.special.log_ndtr, 4 * rand(M)),
    "special/i0_1m": lambda: plain(torch.i0, positive(M)),
    "special/xlogy_1m": lambda: plain(torch.xlogy, rand(M), positive(M)),
    "distributions/normal_step": lambda: plain(normal_step, rand(8, 6), positive(6)),
    "distributions/normal_log_prob+backward": normal_log_prob,
    "distributions/categorical+backward": categorical,
    "distributions/beta_log_prob+backward": beta_log_prob,
    "distributions/gamma_rsample+backward": lambda: both_ways(
        lambda shape: Gamma(shape, 1.0).rsample(), positive(64 * K)
    ),
    "distributions/poisson_sample": lambda: plain(torch.poisson, 3 * positive(64 * K)),
}
