"""Writes calls to PyTorch, with their outputs and gradients, as conformance cases."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

DTYPES = {
    torch.bool: "bool",
    torch.uint8: "u8",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
# Relative and absolute; the inputs are of the order of 1.
TOLERANCES = {
    torch.float16: 4e-3,
    torch.bfloat16: 3.2e-2,
    torch.float32: 1e-5,
    torch.float64: 1e-11,
}


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(shape).to(dtype)


def positive(*shape: int) -> Tensor:
    return torch.rand(shape) * 2 + 0.1


def integers(end: int, *shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
    return torch.randint(end, shape).to(dtype)


class Recorder:
    """The cases of one group. Calling it records one."""

    def __init__(self, group: str) -> None:
        torch.manual_seed(0)
        self.group = group
        self.cases: list[dict[str, Any]] = []
        self.tensors: dict[str, Tensor] = {}

    def __call__(self, op: str, call: Callable[..., Any], /, **args: Any) -> None:
        """Records `call(**args)`, with the gradient of each wide float not named in `constant=`."""
        constant = args.pop("constant", ())
        case = self.start(op, args)
        leaves = {
            name: tensor.requires_grad_()
            for name, tensor in named_tensors(args).items()
            if tensor.dtype in (torch.float32, torch.float64) and name not in constant
        }
        result = call(**args)
        outputs = [result] if isinstance(result, Tensor) else list(result)
        case["outputs"] = [self.expect(output, [output]) for output in outputs]
        seeds = [torch.randn_like(output) if output.requires_grad else None for output in outputs]
        terms = [(output * seed).sum() for output, seed in zip(outputs, seeds) if seed is not None]
        if terms:
            grads = torch.autograd.grad(terms, list(leaves.values()), materialize_grads=True)
            case["upstream"] = self.encode(seeds)
            case["grads"] = {
                name: self.expect(grad, [grad, *outputs]) for name, grad in zip(leaves, grads)
            }

    def refused(self, op: str, call: Callable[..., Any], /, **args: Any) -> None:
        """Records a call that PyTorch refuses."""
        try:
            call(**args)
        except (RuntimeError, IndexError, ValueError):
            self.start(op, args)["error"] = True
        else:
            raise AssertionError(f"PyTorch accepts this call of {op}")

    def start(self, op: str, args: dict[str, Any]) -> dict[str, Any]:
        encoded = {name: self.encode(value) for name, value in args.items()}
        case = {"id": f"{op}/{len(self.cases)}", "op": op, "group": self.group, "args": encoded}
        self.cases.append(case)
        return case

    def encode(self, value: Any) -> Any:
        match value:
            case Tensor():
                key = f"t{len(self.tensors)}"
                self.tensors[key] = value.detach().clone(memory_format=torch.contiguous_format)
                return {"tensor": key}
            case float():
                return {"float": repr(value)}
            case torch.dtype():
                return {"dtype": DTYPES[value]}
            case list() | tuple():
                return [self.encode(item) for item in value]
        return value

    def expect(self, tensor: Tensor, sources: list[Tensor]) -> dict[str, Any]:
        """`tensor`, to the precision of the coarsest dtype that it was computed through."""
        tolerance = max(TOLERANCES.get(source.dtype, 0.0) for source in sources)
        return {**self.encode(tensor), "rtol": tolerance, "atol": tolerance}

    def save(self, folder: Path) -> None:
        lines = [json.dumps(case, separators=(",", ":")) + "\n" for case in self.cases]
        (folder / f"{self.group}.jsonl").write_text("".join(lines))
        save_file(self.tensors, folder / f"{self.group}.safetensors")


def named_tensors(args: dict[str, Any]) -> dict[str, Tensor]:
    """The tensors among the arguments. Item 2 of the list `tensors` is called `tensors.2`."""
    items = dict(args)
    for name, value in args.items():
        if isinstance(value, list):
            items |= {f"{name}.{position}": item for position, item in enumerate(value)}
    return {name: value for name, value in items.items() if isinstance(value, Tensor)}
