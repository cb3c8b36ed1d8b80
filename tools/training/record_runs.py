"""Records the PyTorch runs that layers and optimizers must follow: `python record_runs.py`."""

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from twins import DATA, LAYERS, OPTIMIZERS

LAYER_STEPS = 3
OPTIMIZER_STEPS = 12
FRESH_LAYERS = 1000
MAX_NORM = 3.0


def flat_state(layer: nn.Module) -> Tensor:
    """All the values of a layer, in the order of their names."""
    return torch.cat([value.flatten().float() for _, value in sorted(layer.state_dict().items())])


def initial_moments(name: str) -> Tensor:
    """For each tensor of a new layer: its mean, and the roots of its second and fourth moments."""
    states = [LAYERS[name][0]().state_dict() for _ in range(FRESH_LAYERS)]
    draws = [torch.stack([state[key] for state in states]).float() for key in sorted(states[0])]
    return torch.tensor([[x.pow(n).mean() ** (1 / n) for n in (1, 2, 4)] for x in draws])


def layer_run(name: str) -> dict[str, Tensor]:
    """Steps of gradient descent, and then an evaluation."""
    build, inputs, call = LAYERS[name]
    layer = build()
    run = {f"start.{key}": value.clone() for key, value in layer.state_dict().items()}
    optimizer = torch.optim.SGD(layer.parameters(), 0.5)
    batches = torch.stack([inputs() for _ in range(LAYER_STEPS)])
    outputs, states = [], []
    for x in batches:
        output = call(layer, x)
        target = torch.arange(output.numel()).reshape(output.shape).sin()
        torch.autograd.backward(nn.functional.mse_loss(output, target))
        optimizer.step()
        optimizer.zero_grad()
        outputs.append(output)
        states.append(flat_state(layer))
    return run | {
        "order": torch.tensor(list(" ".join(dict(layer.named_parameters())).encode())).byte(),
        "inputs": batches,
        "outputs": torch.stack(outputs),
        "states": torch.stack(states),
        "evaluated": call(layer.eval(), batches[0]),
        "moments": initial_moments(name),
    }


def optimizer_run(name: str, start: Tensor, pulls: Tensor) -> dict[str, Tensor]:
    """Clipped steps of two parameters, of which the second has no gradient in every third."""
    params = [row.clone().requires_grad_() for row in start]
    optimizer, schedule = OPTIMIZERS[name](params)
    states, rates = [], []
    for step, pull in enumerate(pulls):
        used = params[:1] if step % 3 == 0 else params
        torch.autograd.backward([(param - pull).square().mean() * 3 for param in used])
        nn.utils.clip_grad_norm_(params, MAX_NORM)
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        optimizer.zero_grad()
        if schedule:
            schedule.step()
        states.append(torch.stack(params))
    return {"states": torch.stack(states), "rates": torch.tensor(rates, dtype=torch.float64)}


def main() -> None:
    torch.manual_seed(0)
    shared = {"start": torch.randn(2, 5) / 2, "pulls": torch.randn(OPTIMIZER_STEPS, 5) / 2}
    runs = {"descent": shared}
    runs |= {f"optimizers.{name}": optimizer_run(name, **shared) for name in OPTIMIZERS}
    runs |= {f"layers.{name}": layer_run(name) for name in LAYERS}
    tensors = {f"{name}.{key}": value for name, run in runs.items() for key, value in run.items()}
    save_file(
        {key: x.detach().contiguous() for key, x in tensors.items()}, DATA / "runs.safetensors"
    )


if __name__ == "__main__":
    main()
