//! The workloads of Fourier transforms.

use crate::{Call, Workload, call, rand, with_backward};
use railgrad::Tensor;
use railgrad::fft::{self, IstftOptions, StftOptions};

pub const WORKLOADS: &[Workload] = &[
    ("fft/rfft_400", || call(frames(400), fft::rfft)),
    ("fft/rfft_400+backward", || differentiated(frames(400), fft::rfft)),
    ("fft/rfft_512", || call(frames(512), fft::rfft)),
    ("fft/rfft_512+backward", || differentiated(frames(512), fft::rfft)),
    ("fft/rfft_2048", || call(frames(2048), fft::rfft)),
    ("fft/rfft_2048+backward", || differentiated(frames(2048), fft::rfft)),
    ("fft/rfft2", || call(rand([16, 256, 256]), fft::rfft2)),
    ("fft/stft_400", || call(clips(), stft(400, 160))),
    ("fft/stft_400+backward", || differentiated(clips(), stft(400, 160))),
    ("fft/stft_512", || call(clips(), stft(512, 128))),
    ("fft/stft_512+backward", || differentiated(clips(), stft(512, 128))),
    ("fft/stft_2048", || call(clips(), stft(2048, 512))),
    ("fft/stft_2048+backward", || differentiated(clips(), stft(2048, 512))),
    ("fft/istft_512", || istft(512, 128)),
];

fn frames(len: usize) -> Tensor {
    rand([1024, len])
}

/// A batch of seconds at 16 kHz.
fn clips() -> Tensor {
    rand([16, 16000])
}

fn stft(n_fft: usize, hop: usize) -> impl Fn(&Tensor) -> Tensor {
    let options = StftOptions::new().hop_length(hop).window(&Tensor::hann_window(n_fft));
    move |x| x.stft_with(n_fft, options.clone())
}

fn istft(n_fft: usize, hop: usize) -> Call {
    let options = IstftOptions::new().hop_length(hop).window(&Tensor::hann_window(n_fft));
    call(stft(n_fft, hop)(&clips()), move |spectra| spectra.istft_with(n_fft, options.clone()))
}

/// The upstream gradient is that of the real pairs.
fn differentiated(x: Tensor, op: impl Fn(&Tensor) -> Tensor + 'static) -> Call {
    with_backward([x], move |[x]| op(x).view_as_real())
}
