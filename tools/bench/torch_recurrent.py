"""PyTorch's twins of the workloads in src/recurrent.rs."""

from collections.abc import Callable
from functools import partial

import torch
from routes import Routes, plain, rand
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


def train(layer: nn.Module, x: Tensor, forward: Callable[[Tensor], Tensor]) -> Routes:
    """Finds the gradients of the input and of all parameters."""
    leaves = [x.requires_grad_(), *layer.parameters()]
    upstream = torch.rand_like(forward(x))
    return {"default": lambda: torch.autograd.grad(forward(x), leaves, upstream)}


def trained(new: Callable[[int, int], nn.Module], steps: int, batch: int, width: int) -> Routes:
    layer = new(width, width)
    return train(layer, rand(steps, batch, width), lambda x: layer(x)[0])


def padded(steps: int, batch: int, width: int) -> Routes:
    lstm = nn.LSTM(width, width, bidirectional=True)
    lengths = torch.arange(batch) * 37 % steps + 1

    def forward(x: Tensor) -> Tensor:
        packed = pack_padded_sequence(x, lengths, enforce_sorted=False)
        return pad_packed_sequence(lstm(packed)[0], total_length=steps)[0]

    return train(lstm, rand(steps, batch, width), forward)


def evaluated(steps: int, batch: int, width: int) -> Routes:
    return plain(nn.LSTM(width, width), rand(steps, batch, width))


def cell(batch: int, width: int) -> Routes:
    x, h, c = (rand(batch, width) for _ in range(3))
    return plain(nn.LSTMCell(width, width), x, (h, c))


WORKLOADS: dict[str, Callable[[], Routes]] = {
    "rnn/lstm_35x20x256+backward": partial(trained, nn.LSTM, 35, 20, 256),
    "rnn/lstm_200x8x64+backward": partial(trained, nn.LSTM, 200, 8, 64),
    "rnn/lstm_100x128x32+backward": partial(trained, nn.LSTM, 100, 128, 32),
    "rnn/lstm_100x1x512+backward": partial(trained, nn.LSTM, 100, 1, 512),
    "rnn/lstm_20x64x512+backward": partial(trained, nn.LSTM, 20, 64, 512),
    "rnn/lstm_16x8x1024+backward": partial(trained, nn.LSTM, 16, 8, 1024),
    "rnn/gru_35x20x256+backward": partial(trained, nn.GRU, 35, 20, 256),
    "rnn/tanh_50x32x128+backward": partial(trained, nn.RNN, 50, 32, 128),
    "rnn/bilstm_padded_60x32x128+backward": partial(padded, 60, 32, 128),
    "rnn/lstm_forward_35x20x256": partial(evaluated, 35, 20, 256),
    "rnn/lstm_forward_100x1x128": partial(evaluated, 100, 1, 128),
    "rnn/lstm_cell_1x512": partial(cell, 1, 512),
}
