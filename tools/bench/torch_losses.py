"""The twins of the workloads of the CTC loss and of bags of embeddings."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from routes import Routes, plain, rand, with_backward
from torch import Tensor

Problem = tuple[Callable[[Tensor], Tensor], Tensor]  # an op and its input


def ctc(frames: int, batch: int, classes: int, labels: int) -> Problem:
    op = partial(
        F.ctc_loss,
        targets=torch.randint(1, classes, (batch, labels)),
        input_lengths=torch.full((batch,), frames),
        target_lengths=torch.full((batch,), labels),
    )
    return op, (4 * rand(frames, batch, classes)).log_softmax(-1)


def bags() -> Problem:
    return partial(F.embedding_bag, torch.randint(100_000, (2048, 32))), rand(100_000, 64)


characters = partial(ctc, frames=500, batch=32, classes=32, labels=100)
pieces = partial(ctc, frames=200, batch=16, classes=1024, labels=40)

WORKLOADS: dict[str, Callable[[], Routes]] = {
    "ctc/characters": lambda: plain(*characters()),
    "ctc/characters+backward": lambda: {"default": with_backward(*characters())},
    "ctc/pieces": lambda: plain(*pieces()),
    "ctc/pieces+backward": lambda: {"default": with_backward(*pieces())},
    "embedding_bag/mean": lambda: plain(*bags()),
    "embedding_bag/mean+backward": lambda: {"default": with_backward(*bags())},
}
