"""The products beside matmul, and einsum."""

from math import nan

import torch
from recorder import Recorder, integers, normal
from torch import Tensor


def record(case: Recorder) -> None:
    products(case)
    equations(case)


def tensordot(input: Tensor, other: Tensor, dims_input: list[int], dims_other: list[int]) -> Tensor:
    result: Tensor = torch.tensordot(input, other, (dims_input, dims_other))
    return result


def products(case: Recorder) -> None:
    case("bmm", torch.bmm, input=normal(2, 3, 4), mat2=normal(2, 4, 2))
    case.refused("bmm", torch.bmm, input=normal(2, 3, 4), mat2=normal(1, 4, 2))
    for x, beta, alpha in ((normal(2), 1, 1), (normal(3, 1), 0.5, -2), (normal(2) * nan, 0, 1)):
        case(
            "addmm",
            torch.addmm,
            input=x,
            mat1=normal(3, 4),
            mat2=normal(4, 2),
            beta=beta,
            alpha=alpha,
        )
    square = integers(256, 2, 2, dtype=torch.uint8)
    case("addmm", torch.addmm, input=square, mat1=square, mat2=square, beta=3, alpha=2.0)
    case("dot", torch.dot, input=normal(5), tensor=normal(5))
    case("outer", torch.outer, input=normal(2), vec2=integers(9, 3))
    for other in (normal(4, 5, 2), normal(1, 5, 2)):
        case(
            "tensordot",
            tensordot,
            input=normal(2, 3, 4),
            other=other,
            dims_input=[-1, 0],
            dims_other=[0, 2],
        )
    case("trace", torch.trace, input=normal(2, 3))
    case("trace", torch.trace, input=square)


def einsum(equation: str, operands: list[Tensor]) -> Tensor:
    return torch.einsum(equation, operands)


def equations(case: Recorder) -> None:
    shapes: dict[str, list[tuple[int, ...]]] = {
        "bA": [(2, 3)],
        "i...i -> ...": [(3, 2, 3)],
        ",i": [(), (3,)],
        "i,i": [(0,), (1,)],
        "ij,jk": [(2, 0), (0, 3)],
        "...ij, ...j": [(3, 1, 2, 4), (2, 4)],
        "...i,i...->i": [(2, 3), (3, 2, 1)],
        "bhqd,bkhd->bqhk": [(2, 2, 3, 4), (2, 3, 2, 4)],
        "ab,bc,cd,da": [(2, 3), (3, 4), (4, 1), (5, 2)],
    }
    for equation, dims in shapes.items():
        case("einsum", einsum, equation=equation, operands=[normal(*each) for each in dims])
    for equation in ("ij,jk", "ij,kl->ik"):
        operands = [integers(256, 2, 2, dtype=torch.uint8) for _ in range(2)]
        case("einsum", einsum, equation=equation, operands=operands)
    case.refused("einsum", einsum, equation="ii", operands=[normal(1, 3)])
