"""Records the PyTorch runs that crates/railgrad/tests/behaviour/optimizer_twins.rs follows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn, optim
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from twins import DATA

STEPS = 12
ROWS = 10
PADDING = 2

Build = Callable[[list[Any], float], optim.Optimizer]

DENSE: dict[str, Build] = {
    "sgd_maximize": partial(optim.SGD, momentum=0.9, weight_decay=0.2, maximize=True),
    "rmsprop_maximize": partial(optim.RMSprop, weight_decay=0.2, maximize=True),
    "adam_amsgrad": partial(optim.Adam, betas=(0.5, 0.6), amsgrad=True),
    "adamw_both": partial(optim.AdamW, betas=(0.5, 0.6), amsgrad=True, maximize=True),
    "adagrad": optim.Adagrad,
    "adagrad_tuned": partial(
        optim.Adagrad, lr_decay=0.1, weight_decay=0.2, initial_accumulator_value=0.5, maximize=True
    ),
    "radam": partial(optim.RAdam, weight_decay=0.2),
    "radam_tuned": partial(
        optim.RAdam,
        betas=(0.5, 0.9),
        eps=0.1,
        weight_decay=0.2,
        decoupled_weight_decay=True,
        maximize=True,
    ),
    "muon": optim.Muon,
    "muon_tuned": partial(
        optim.Muon,
        momentum=0.8,
        nesterov=False,
        ns_steps=3,
        ns_coefficients=(1.875, -1.25, 0.375),
        adjust_lr_fn="match_rms_adamw",
    ),
    "muon_spectral": partial(optim.Muon, weight_decay=0.5, adjust_lr_fn="spectral_unclamped"),
}

SPARSE: dict[str, Build] = {
    "sparse_adam": optim.SparseAdam,
    "sparse_adam_tuned": partial(optim.SparseAdam, betas=(0.5, 0.7), eps=0.1, maximize=True),
    "sgd": optim.SGD,
    "sgd_momentum": partial(optim.SGD, momentum=0.8, nesterov=True),
    "adagrad": partial(optim.Adagrad, lr_decay=0.1, initial_accumulator_value=0.5),
}

WOLFE = {"line_search_fn": "strong_wolfe"}
LBFGS: dict[str, dict[str, Any]] = {
    "single": {"lr": 0.1, "max_iter": 1, "history_size": 3},
    "plain": {"lr": 0.2, "max_iter": 3, "max_eval": 4},
    "wolfe": {"max_iter": 4, "history_size": 5} | WOLFE,
    "wolfe_short": {"lr": 0.001, "max_iter": 2, "max_eval": 9} | WOLFE,
    "wolfe_long": {"lr": 50.0, "max_iter": 2, "max_eval": 9, "maximize": True} | WOLFE,
    "wolfe_spent": {"lr": 3.0, "max_iter": 1} | WOLFE,
}

PLATEAUS: dict[str, dict[str, Any]] = {
    "min": {"factor": 0.5, "patience": 1, "threshold": 0.05, "cooldown": 2, "min_lr": 0.02},
    "max": {"mode": "max", "patience": 2, "threshold": 0.1, "threshold_mode": "abs", "eps": 1e-4},
}


def dense_run(build: Build, start: Tensor, pulls: Tensor) -> Tensor:
    """A wide matrix, and a tall one that has its own rate and no gradient in every third step."""
    wide = start.clone().requires_grad_()
    tall = start.t().clone().requires_grad_()
    optimizer = build([{"params": [wide]}, {"params": [tall], "lr": 0.05}], 0.1)
    schedule = optim.lr_scheduler.StepLR(optimizer, 5, 0.5)
    states = []
    for step, pull in enumerate(pulls):
        optimizer.zero_grad()
        used = [wide] if step % 3 == 0 else [wide, tall.t()]
        torch.autograd.backward([(param - pull).square().mean() for param in used])
        optimizer.step()
        schedule.step()
        states.append(torch.cat([wide.flatten(), tall.flatten()]))
    return torch.stack(states)


def sparse_run(build: Build, table: Tensor, ids: Tensor) -> Tensor:
    """Two passes for each step. The first row that is looked up gets a gradient of zeros."""
    table = table.clone().requires_grad_()
    optimizer = build([table], 0.1)
    states = []
    for singles, bags in ids:
        optimizer.zero_grad()
        rows = functional.embedding(singles, table, PADDING, sparse=True)
        torch.autograd.backward(rows[1:].sin().sum())
        means = functional.embedding_bag(bags.view(2, 2), table, sparse=True, padding_idx=PADDING)
        torch.autograd.backward(means.square().mean())
        optimizer.step()
        states.append(table.flatten().clone())
    return torch.stack(states)


def lbfgs_run(settings: dict[str, Any]) -> Tensor:
    """Rosenbrock's valleys. Each state ends with the step's first loss and its evaluations."""
    x = torch.tensor([-1.2, 0.5, 2.0], dtype=torch.float64, requires_grad=True)
    y = torch.tensor([1.0, -0.5, 0.25], dtype=torch.float64, requires_grad=True)
    optimizer = optim.LBFGS([x, y], **settings)
    losses: list[float] = []

    def closure() -> float:
        optimizer.zero_grad()
        loss = (10 * (y - x.square()).square() + (1 - x).square()).sum()
        loss = -loss if settings.get("maximize") else loss
        torch.autograd.backward(loss)
        losses.append(loss.item())
        return losses[-1]

    states = []
    for _ in range(STEPS):
        losses.clear()
        optimizer.step(closure)
        states.append(torch.cat([x, y, torch.tensor([losses[0], len(losses)], dtype=x.dtype)]))
    return torch.stack(states)


def plateau_run(settings: dict[str, Any], metrics: Tensor) -> Tensor:
    """The rates of two groups."""
    optimizer = optim.SGD([{"params": [torch.ones(1)], "lr": lr} for lr in (1.0, 0.1)])
    plateau = optim.lr_scheduler.ReduceLROnPlateau(optimizer, **settings)
    rates = []
    for metric in metrics:
        plateau.step(metric)
        rates.append([group["lr"] for group in optimizer.param_groups])
    return torch.tensor(rates, dtype=torch.float64)


def ema_run(use_buffers: bool, batches: Tensor) -> Tensor:
    """The floats of a batch norm's average, in the order of their names."""
    model = nn.BatchNorm1d(5)
    optimizer = optim.SGD(model.parameters(), 0.5)
    decay = get_ema_multi_avg_fn(0.8)
    average = AveragedModel(model, multi_avg_fn=decay, use_buffers=use_buffers)
    average.update_parameters(model)
    states = []
    for x in batches:
        optimizer.zero_grad()
        torch.autograd.backward(model(x).exp().mean())
        optimizer.step()
        average.update_parameters(model)
        state = sorted(average.module.state_dict().items())
        states.append(torch.cat([value for _, value in state if value.is_floating_point()]))
    return torch.stack(states)


def main() -> None:
    torch.manual_seed(0)
    start = torch.randn(3, 5) / 2
    pulls = torch.randn(STEPS, 3, 5) / 2
    table = torch.randn(ROWS, 3)
    ids = torch.randint(ROWS, (STEPS, 2, 4))
    metrics = 1 + torch.rand(40, dtype=torch.float64)
    runs = {"start": start, "pulls": pulls, "table": table, "ids": ids, "metrics": metrics}
    runs |= {f"dense.{name}": dense_run(build, start, pulls) for name, build in DENSE.items()}
    runs |= {f"sparse.{name}": sparse_run(build, table, ids) for name, build in SPARSE.items()}
    runs |= {f"lbfgs.{name}": lbfgs_run(settings) for name, settings in LBFGS.items()}
    runs |= {f"plateau.{name}": plateau_run(given, metrics) for name, given in PLATEAUS.items()}
    runs |= {"ema.copied": ema_run(False, pulls), "ema.averaged": ema_run(True, pulls)}
    tensors = {name: run.detach().contiguous() for name, run in runs.items()}
    save_file(tensors, DATA / "optimizer_runs.safetensors")


if __name__ == "__main__":
    main()
