"""Activations, embeddings, norms, attention and losses."""

from typing import Any

import torch
import torch.nn.functional as F
from recorder import Recorder, integers, normal, positive
from torch import Tensor

Args = dict[str, Any]


def record(case: Recorder) -> None:
    for part in (activations, norms, attention, losses):
        part(case)


def activations(case: Recorder) -> None:
    kinks = torch.tensor([-3.0, 0.0, 3.0, -30.0, 30.0])
    calls: list[tuple[str, Args]] = [
        ("gelu", {"approximate": "none"}),
        ("gelu", {"approximate": "tanh"}),
        *((op, {}) for op in ("silu", "selu", "mish", "hardswish", "hardsigmoid")),
        ("leaky_relu", {"negative_slope": 0.2}),
        ("elu", {"alpha": 0.5}),
        ("softplus", {"beta": 2.0, "threshold": 3.0}),
        ("glu", {"dim": 0}),
    ]
    for op, options in calls:
        case(op, getattr(F, op), input=torch.cat([normal(13) * 3, kinks]), **options)
        case(op, getattr(F, op), input=normal(4, dtype=torch.bfloat16), **options)
    case.refused("glu", F.glu, input=normal(3), dim=0)
    case.refused("silu", F.silu, input=integers(3, 2))
    for padding in (None, -1):
        args: Args = {"input": integers(3, 2, 4), "weight": normal(3, 2), "padding_idx": padding}
        case("embedding", F.embedding, **args)
    for row in (-1, 3):
        args = {"input": torch.tensor([row]), "weight": normal(3, 2), "padding_idx": None}
        case.refused("embedding", F.embedding, **args)


def batch_norm(running_mean: Tensor, running_var: Tensor, **args: Any) -> list[Tensor]:
    mean, var = running_mean.clone(), running_var.clone()
    return [F.batch_norm(running_mean=mean, running_var=var, **args), mean, var]


def norms(case: Recorder) -> None:
    for dtype in (torch.float32, torch.bfloat16):
        scale: Args = {"weight": normal(4, dtype=dtype), "eps": 0.01}
        affine = {"bias": normal(4, dtype=dtype), **scale}
        rows: Args = {"input": normal(3, 4, dtype=dtype), "normalized_shape": [4]}
        case("layer_norm", F.layer_norm, **rows, **affine)
        case("rms_norm", F.rms_norm, **rows, **scale)
        case("group_norm", F.group_norm, input=normal(2, 4, 3, dtype=dtype), num_groups=2, **affine)
        for training in (True, False):
            running = {"running_mean": normal(4), "running_var": positive(4)}
            args = {"weight": normal(4), "bias": normal(4), "momentum": 0.3, "eps": 0.01, **running}
            args |= {"input": normal(2, 4, 3, dtype=dtype), "training": training}
            constant = tuple(running) if dtype == torch.float32 else tuple(args)
            case("batch_norm", batch_norm, constant=constant, **args)
    plain = {"input": normal(2, 3), "weight": None, "bias": None, "eps": 1e-5}
    case.refused("layer_norm", F.layer_norm, normalized_shape=[2], **plain)
    case.refused("group_norm", F.group_norm, num_groups=2, **plain)
    for p, eps in ((2.0, 1e-12), (1.0, 3.0)):
        case("normalize", F.normalize, input=normal(4, 3), p=p, dim=1, eps=eps)
        pair: Args = {"x1": normal(2, 1, 3), "x2": normal(2, 3)}
        case("cosine_similarity", F.cosine_similarity, dim=-1, eps=eps / 2, **pair)


def attention(case: Recorder) -> None:
    op, call = "scaled_dot_product_attention", F.scaled_dot_product_attention
    plain: Args = {"attn_mask": None, "is_causal": False, "scale": None, "enable_gqa": False}
    blind = torch.tensor([[False] * 4, [True, False, True, True], [True] * 4])
    variants: list[tuple[int, Args]] = [
        (4, {"scale": 0.3}),
        (4, {"is_causal": True}),
        (1, {"attn_mask": blind}),
        (4, {"attn_mask": normal(4, 1, 4)}),
        (2, {"enable_gqa": True}),
    ]
    for heads, options in variants:
        args: Args = {
            "query": normal(4, 3, 2),
            "key": normal(heads, 4, 2),
            "value": normal(heads, 4, 3),
        }
        case(op, call, **args, **(plain | options))
    case.refused(op, call, **args, **plain)


def losses(case: Recorder) -> None:
    for reduction in ("none", "mean", "sum"):
        pair: Args = {"input": normal(2, 3), "target": normal(2, 3), "reduction": reduction}
        case("l1_loss", F.l1_loss, **pair)
        case("smooth_l1_loss", F.smooth_l1_loss, beta=0.7, **pair)
        case("huber_loss", F.huber_loss, delta=1.3, **pair)
        chances = pair | {"target": torch.rand(2, 3), "weight": positive(3)}
        op = "binary_cross_entropy_with_logits"
        case(
            op, getattr(F, op), constant=("weight", "pos_weight"), pos_weight=positive(3), **chances
        )
        op = "binary_cross_entropy"
        case(op, getattr(F, op), constant=("weight",), **(chances | {"input": torch.rand(2, 3)}))
        classes = {"input": normal(4, 3), "target": integers(3, 4), "weight": positive(3)}
        args = {"ignore_index": 1, "reduction": reduction, **classes}
        case("nll_loss", F.nll_loss, constant=("weight",), **args)
    certain = {"input": torch.tensor([0.0, 1.0, 0.0]), "target": torch.tensor([1.0, 0.0, 0.0])}
    case(op, getattr(F, op), constant=("target",), weight=None, reduction="none", **certain)
    case.refused(op, getattr(F, op), **(chances | {"input": positive(2, 3) + 1}))
    for log_target in (False, True):
        pair = {"input": normal(2, 3), "target": positive(2, 3), "reduction": "batchmean"}
        case("kl_div", F.kl_div, log_target=log_target, **pair)
