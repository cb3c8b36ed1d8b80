"""PyTorch's twins of the layers and optimizers in crates/railgrad/tests/behaviour/twins.rs."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn, optim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.optim import lr_scheduler as schedules

ROOT = Path(__file__).parents[2]
DATA = ROOT / "crates/railgrad/tests/behaviour/data"

Inputs = Callable[[], Tensor]
Call = Callable[[nn.Module, Tensor], Tensor]
Setup = tuple[optim.Optimizer, schedules.LRScheduler | None]


def normal(*shape: int) -> Inputs:
    return lambda: torch.randn(shape)


def ids() -> Tensor:
    return torch.tensor([[0, 1, 4], [4, 2, 1]])


def plain(layer: nn.Module, x: Tensor) -> Tensor:
    """The output, without the state or the weights that some layers add."""
    result = layer(x)
    output: Tensor = result[0] if isinstance(result, tuple) else result
    return output


def joined(*tensors: Tensor) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def lstm_twice(layer: nn.Module, x: Tensor) -> Tensor:
    output, state = layer(x, layer(x)[1])
    return joined(output, *state)


def gru_twice(layer: nn.Module, x: Tensor) -> Tensor:
    return joined(*layer(x, layer(x)[1]))


def packed(layer: nn.Module, x: Tensor) -> Tensor:
    """Three sequences of up to five steps, run twice, so that the second run has a state."""
    batch_first = bool(layer.batch_first)
    sequences = pack_padded_sequence(x, torch.tensor([2, 4, 1]), batch_first, enforce_sorted=False)
    output, state = layer(sequences, layer(sequences)[1])
    padded = pad_packed_sequence(output, batch_first, total_length=5)[0]
    return joined(padded, *state)


def cell_twice(cell: nn.Module, x: Tensor) -> Tensor:
    return joined(*cell(x[1], cell(x[0])))


def attend(layer: nn.Module, q: Tensor, k: Tensor, v: Tensor, **masks: Tensor) -> Tensor:
    output: Tensor = layer(q, k, v, need_weights=False, **masks)[0]
    return output


def self_attention(layer: nn.Module, x: Tensor) -> Tensor:
    return attend(layer, x, x, x)


def padding() -> Tensor:
    return torch.tensor([[False, False, False], [False, False, True]])


def cross_attention(layer: nn.Module, x: Tensor) -> Tensor:
    hidden = torch.tensor([[False, True, False], [True, False, False]])
    return attend(layer, x[:, :2], x, x, attn_mask=hidden, key_padding_mask=padding())


def biased_attention(layer: nn.Module, x: Tensor) -> Tensor:
    bias = torch.arange(36.0).reshape(4, 3, 3).sin()
    hidden = torch.zeros(2, 3).masked_fill(padding(), -torch.inf)
    return attend(layer, x, x * 2, x + 1, attn_mask=bias, key_padding_mask=hidden)


def future() -> Tensor:
    return torch.ones(3, 3, dtype=torch.bool).triu(1)


def causal_block(layer: nn.Module, x: Tensor) -> Tensor:
    output: Tensor = layer(x, future(), padding())
    return output


def translate(model: nn.Module, x: Tensor) -> Tensor:
    hidden = {"src_key_padding_mask": padding(), "memory_key_padding_mask": padding()}
    output: Tensor = model(x, x.sin(), tgt_mask=future(), **hidden)
    return output


def cnn() -> nn.Module:
    features = [nn.Conv2d(1, 3, 3, bias=False), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(nn.Sequential(*features), nn.Flatten(), nn.Dropout(0), nn.Linear(12, 4))


def tied() -> nn.Module:
    table, head = nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)
    head.weight = table.weight
    return nn.Sequential(table, nn.Tanh(), head)


LAYERS: dict[str, tuple[Callable[[], nn.Module], Inputs, Call]] = {
    "linear": (lambda: nn.Linear(5, 3), normal(2, 2, 5), plain),
    "embedding": (lambda: nn.Embedding(5, 3, padding_idx=1), ids, plain),
    "conv1d": (lambda: nn.Conv1d(2, 3, 3, dilation=2, padding="same"), normal(2, 2, 6), plain),
    "conv2d": (
        lambda: nn.Conv2d(4, 6, (3, 2), stride=2, padding=1, groups=2),
        normal(2, 4, 4, 3),
        plain,
    ),
    "conv_transpose2d": (
        lambda: nn.ConvTranspose2d(2, 6, 2, stride=2, padding=1, output_padding=1, groups=2),
        normal(1, 2, 2, 3),
        plain,
    ),
    "layer_norm": (lambda: nn.LayerNorm([2, 3], eps=0.1), normal(3, 2, 3), plain),
    "rms_norm": (lambda: nn.RMSNorm(4), normal(3, 4), plain),
    "group_norm": (lambda: nn.GroupNorm(2, 4), normal(2, 4, 3), plain),
    "batch_norm": (lambda: nn.BatchNorm1d(3, eps=0.1, momentum=0.3), normal(4, 3), plain),
    "batch_norm_even": (lambda: nn.BatchNorm2d(2, momentum=None), normal(2, 2, 2, 3), plain),
    "attention": (lambda: nn.MultiheadAttention(4, 2), normal(3, 2, 4), self_attention),
    "attention_unbatched": (
        lambda: nn.MultiheadAttention(4, 2, bias=False, batch_first=True),
        normal(3, 4),
        self_attention,
    ),
    "attention_cross": (
        lambda: nn.MultiheadAttention(4, 2, batch_first=True),
        normal(2, 3, 4),
        cross_attention,
    ),
    "attention_biased": (lambda: nn.MultiheadAttention(4, 2), normal(3, 2, 4), biased_attention),
    "attention_widths": (
        lambda: nn.MultiheadAttention(4, 2, kdim=3, vdim=2),
        normal(3, 2, 4),
        lambda layer, x: joined(*layer(x, x[..., :3], x[..., :2], padding())),
    ),
    "attention_heads": (
        lambda: nn.MultiheadAttention(4, 2),
        normal(3, 4),
        lambda layer, x: joined(*layer(x, x, x, attn_mask=future(), average_attn_weights=False)),
    ),
    "transformer_decoder": (
        lambda: nn.TransformerDecoderLayer(4, 2, 6, 0.0, norm_first=True),
        normal(3, 2, 4),
        lambda layer, x: layer(x[:2], x),
    ),
    "transformer_whole": (
        lambda: nn.Transformer(4, 2, 2, 1, 6, 0.0, batch_first=True),
        normal(2, 3, 4),
        translate,
    ),
    "transformer": (lambda: nn.TransformerEncoderLayer(4, 2, 6, 0.0), normal(3, 2, 4), plain),
    "transformer_causal": (
        lambda: nn.TransformerEncoderLayer(
            4, 2, 6, 0.0, "gelu", 0.1, batch_first=True, norm_first=True, bias=False
        ),
        normal(2, 3, 4),
        causal_block,
    ),
    "lstm": (lambda: nn.LSTM(3, 2), normal(4, 2, 3), plain),
    "lstm_deep": (
        lambda: nn.LSTM(3, 2, 2, batch_first=True, bidirectional=True),
        normal(2, 3, 3),
        lstm_twice,
    ),
    "gru": (lambda: nn.GRU(3, 2, bias=False, batch_first=True), normal(4, 3), gru_twice),
    "gru_deep": (lambda: nn.GRU(3, 2, 2, bidirectional=True), normal(3, 2, 3), gru_twice),
    "cnn": (cnn, normal(2, 1, 6, 6), plain),
    "tied": (tied, ids, plain),
    "rnn": (lambda: nn.RNN(3, 2), normal(4, 3), gru_twice),
    "rnn_packed": (
        lambda: nn.RNN(3, 4, 2, nonlinearity="relu", bidirectional=True),
        normal(5, 3, 3),
        packed,
    ),
    "lstm_packed": (
        lambda: nn.LSTM(3, 2, 2, batch_first=True, bidirectional=True),
        normal(3, 5, 3),
        packed,
    ),
    "gru_packed": (lambda: nn.GRU(3, 2, 2, bidirectional=True), normal(5, 3, 3), packed),
    "lstm_cell": (lambda: nn.LSTMCell(3, 2), normal(2, 4, 3), cell_twice),
    "gru_cell": (lambda: nn.GRUCell(3, 2), normal(2, 3), cell_twice),
    "rnn_cell": (lambda: nn.RNNCell(3, 4, False, "relu"), normal(2, 4, 3), cell_twice),
    "conv3d": (
        lambda: nn.Conv3d(2, 3, (1, 2, 3), padding=1, padding_mode="circular"),
        normal(1, 2, 2, 2, 3),
        plain,
    ),
    "conv_transpose1d": (
        lambda: nn.ConvTranspose1d(2, 4, 3, 2, 1, groups=2),
        normal(2, 2, 4),
        plain,
    ),
    "conv_transpose3d": (lambda: nn.ConvTranspose3d(2, 1, 2), normal(1, 2, 1, 2, 2), plain),
    "instance_norm": (
        lambda: nn.InstanceNorm1d(3, affine=True, track_running_stats=True),
        normal(2, 3, 4),
        plain,
    ),
    "prelu": (lambda: nn.PReLU(3), normal(4, 3), plain),
    "bilinear": (lambda: nn.Bilinear(3, 2, 4), normal(2, 3), lambda layer, x: layer(x, x[:, :2])),
    "embedding_bag": (lambda: nn.EmbeddingBag(5, 3, padding_idx=1), ids, plain),
}


def grouped(params: list[Tensor]) -> Setup:
    groups = [{"params": params[:1]}, {"params": params[1:], "lr": 0.3, "weight_decay": 0.0}]
    optimizer = optim.AdamW(groups, 0.1, betas=(0.8, 0.9), weight_decay=0.5)  # type: ignore[arg-type]
    parts = [
        schedules.LinearLR(optimizer, 1 / 4, total_iters=3),
        schedules.CosineAnnealingLR(optimizer, 6, 0.01),
    ]
    return optimizer, schedules.SequentialLR(optimizer, parts, [4])


def scheduled(
    kind: Callable[..., optim.Optimizer],
    schedule: Callable[[optim.Optimizer], schedules.LRScheduler] | None = None,
    **settings: object,
) -> Callable[[list[Tensor]], Setup]:
    def build(params: list[Tensor]) -> Setup:
        optimizer = kind(params, 0.1, **settings)
        return optimizer, schedule(optimizer) if schedule else None

    return build


def one_cycle(optimizer: optim.Optimizer) -> schedules.LRScheduler:
    return schedules.OneCycleLR(optimizer, 0.1, 12)


def tuned_cycle(optimizer: optim.Optimizer) -> schedules.LRScheduler:
    return schedules.OneCycleLR(
        optimizer, 0.1, 12, pct_start=0.5, cycle_momentum=False, div_factor=5, final_div_factor=4
    )


OPTIMIZERS: dict[str, Callable[[list[Tensor]], Setup]] = {
    "sgd": scheduled(optim.SGD),
    "sgd_dampened": scheduled(optim.SGD, momentum=0.9, dampening=0.3, weight_decay=0.2),
    "sgd_nesterov": scheduled(optim.SGD, momentum=0.8, nesterov=True, weight_decay=0.2),
    "adam": scheduled(optim.Adam),
    "adam_tuned": scheduled(optim.Adam, betas=(0.5, 0.7), eps=0.1, weight_decay=0.2),
    "adamw": scheduled(optim.AdamW),
    "rmsprop": scheduled(optim.RMSprop),
    "rmsprop_momentum": scheduled(optim.RMSprop, momentum=0.5, alpha=0.8, weight_decay=0.2),
    "rmsprop_centered": scheduled(optim.RMSprop, centered=True, eps=0.1),
    "rmsprop_both": scheduled(optim.RMSprop, centered=True, momentum=0.5, alpha=0.9),
    "step": scheduled(optim.SGD, lambda optimizer: schedules.StepLR(optimizer, 5, 0.3)),
    "linear": scheduled(optim.SGD, lambda optimizer: schedules.LinearLR(optimizer, 0.2, 0.9, 7)),
    "warm_up_cosine_groups": grouped,
    "one_cycle_adamw": scheduled(optim.AdamW, one_cycle),
    "one_cycle_sgd": scheduled(optim.SGD, one_cycle),
    "one_cycle_rmsprop": scheduled(optim.RMSprop, one_cycle),
    "one_cycle_tuned": scheduled(optim.Adam, tuned_cycle),
}
