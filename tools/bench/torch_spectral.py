"""The twins of the workloads of Fourier transforms."""

from collections.abc import Callable
from functools import partial

import torch
from routes import Routes, plain, rand, with_backward
from torch import Tensor

Op = Callable[[Tensor], Tensor]


def frames(length: int) -> Tensor:
    return rand(1024, length)


def clips() -> Tensor:
    return rand(16, 16000)


def stft(n_fft: int, hop: int) -> Op:
    window = torch.hann_window(n_fft)
    return partial(torch.stft, n_fft=n_fft, hop_length=hop, window=window, return_complex=True)


def istft(n_fft: int, hop: int) -> Routes:
    spectra = stft(n_fft, hop)(clips())
    return plain(torch.istft, spectra, n_fft, hop, window=torch.hann_window(n_fft))


def differentiated(op: Op, x: Tensor) -> Routes:
    return {"default": with_backward(op, x)}


WORKLOADS: dict[str, Callable[[], Routes]] = {
    "fft/rfft_400": lambda: plain(torch.fft.rfft, frames(400)),
    "fft/rfft_400+backward": lambda: differentiated(torch.fft.rfft, frames(400)),
    "fft/rfft_512": lambda: plain(torch.fft.rfft, frames(512)),
    "fft/rfft_512+backward": lambda: differentiated(torch.fft.rfft, frames(512)),
    "fft/rfft_2048": lambda: plain(torch.fft.rfft, frames(2048)),
    "fft/rfft_2048+backward": lambda: differentiated(torch.fft.rfft, frames(2048)),
    "fft/rfft2": lambda: plain(torch.fft.rfft2, rand(16, 256, 256)),
    "fft/stft_400": lambda: plain(stft(400, 160), clips()),
    "fft/stft_400+backward": lambda: differentiated(stft(400, 160), clips()),
    "fft/stft_512": lambda: plain(stft(512, 128), clips()),
    "fft/stft_512+backward": lambda: differentiated(stft(512, 128), clips()),
    "fft/stft_2048": lambda: plain(stft(2048, 512), clips()),
    "fft/stft_2048+backward": lambda: differentiated(stft(2048, 512), clips()),
    "fft/istft_512": lambda: istft(512, 128),
}
