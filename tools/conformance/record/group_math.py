"""Element-wise functions."""

from math import inf, nan

import torch
from recorder import Recorder, integers, normal, positive

EVERYWHERE = "square exp2 expm1 sin cos atan sinh cosh asinh erf floor ceil round trunc sign"
POSITIVE = "rsqrt reciprocal log2 log10 log1p"
WITHIN_ONE = "tan asin acos atanh"
TESTS = "isnan isinf isfinite logical_not"


def record(case: Recorder) -> None:
    unary(case)
    arithmetic(case)
    logic(case)


def special() -> torch.Tensor:
    return torch.tensor([0.0, -inf, inf, nan, 1e-30, -2.5, 1e30])


def unary(case: Recorder) -> None:
    domains = {
        EVERYWHERE: normal(19) * 2,
        POSITIVE: positive(19),
        WITHIN_ONE: torch.rand(19) * 1.8 - 0.9,
        "acosh": positive(19) + 1,
        TESTS: integers(2, 5),
    }
    for ops, inside in domains.items():
        for op in ops.split():
            case(op, getattr(torch, op), input=inside.clone())
            case(op, getattr(torch, op), input=special(), constant=("input",))
    for posinf, neginf in ((None, None), (9.0, -7.0)):
        case("nan_to_num", torch.nan_to_num, input=special(), nan=1.0, posinf=posinf, neginf=neginf)


def arithmetic(case: Recorder) -> None:
    for op in ("atan2", "hypot", "logaddexp"):
        case(op, getattr(torch, op), input=normal(3, 1), other=normal(4))
    for op in ("remainder", "fmod"):
        case(op, getattr(torch, op), input=normal(19) * 9, other=normal(19))
        case(op, getattr(torch, op), input=integers(20, 7) - 10, other=-3)
        case.refused(op, getattr(torch, op), input=integers(20, 7), other=0)
    case("floor_divide", torch.floor_divide, input=integers(20, 7) - 10, other=3)
    case("lerp", torch.lerp, input=normal(2, 3), end=normal(3), weight=normal(2, 1))
    case("lerp", torch.lerp, input=normal(3), end=normal(3), weight=0.75)
    factors = {"tensor1": normal(2, 3), "tensor2": normal(2, 1)}
    case("addcmul", torch.addcmul, input=normal(3), **factors, constant=(), value=-1.5)


def logic(case: Recorder) -> None:
    for equal_nan in (False, True):
        pair = {"input": special(), "other": special() * 1.05}
        case("isclose", torch.isclose, **pair, constant=(), rtol=0.1, atol=0.0, equal_nan=equal_nan)
    for op in ("logical_and", "logical_or", "logical_xor"):
        case(op, getattr(torch, op), input=integers(2, 9) * 0.5, other=integers(2, 9))
    for dtype in (torch.bool, torch.uint8, torch.int64):
        case("bitwise_not", torch.bitwise_not, input=integers(3, 9, dtype=dtype))
        for op in ("bitwise_and", "bitwise_or", "bitwise_xor"):
            case(
                op, getattr(torch, op), input=integers(4, 9, dtype=dtype), other=integers(9, 9) > 4
            )
    for op in ("bitwise_left_shift", "bitwise_right_shift"):
        case(op, getattr(torch, op), input=integers(99, 9) - 50, other=integers(80, 9) - 8)
        case(op, getattr(torch, op), input=integers(256, 9, dtype=torch.uint8), other=3)
