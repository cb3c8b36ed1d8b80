//! Fourier transforms and windows.

use crate::case::Arguments;
use railgrad::fft::*;
use railgrad::{DType, PadMode, Tensor};

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let x = || a.tensor("input");
    let z = || x().view_as_complex();
    let len = || a.size("window_length");
    let periodic = || a.flag("periodic");
    let dtype = || a.optional("dtype", Arguments::dtype).unwrap_or(DType::F32);
    let window = || WindowOptions::new().periodic(periodic()).dtype(dtype());
    let spacing = || FftfreqOptions::new().d(a.float("d")).dtype(dtype());
    let result = match op {
        "fft" => fft_with(&z(), one_dim(a)),
        "ifft" => ifft_with(&z(), one_dim(a)),
        "rfft" => rfft_with(x(), one_dim(a)),
        "irfft" => irfft_with(&z(), one_dim(a)),
        "fft2" => fft2_with(&z(), several_dims(a)),
        "ifft2" => ifft2_with(&z(), several_dims(a)),
        "rfft2" => rfft2_with(x(), several_dims(a)),
        "irfft2" => irfft2_with(&z(), several_dims(a)),
        "fftn" => fftn_with(&z(), several_dims(a)),
        "ifftn" => ifftn_with(&z(), several_dims(a)),
        "fftshift" => match a.optional("dim", Arguments::ints) {
            Some(dims) => fftshift_dims(x(), dims),
            None => fftshift(x()),
        },
        "ifftshift" => match a.optional("dim", Arguments::ints) {
            Some(dims) => ifftshift_dims(x(), dims),
            None => ifftshift(x()),
        },
        "fftfreq" => fftfreq_with(a.size("n"), spacing()),
        "rfftfreq" => rfftfreq_with(a.size("n"), spacing()),
        "stft" => x().stft_with(a.size("n_fft"), stft_options(a)),
        "istft" => z().istft_with(a.size("n_fft"), istft_options(a)),
        "hann_window" => Tensor::hann_window_with(len(), window()),
        "blackman_window" => Tensor::blackman_window_with(len(), window()),
        "hamming_window" => {
            let options = HammingOptions::new().alpha(a.float("alpha")).beta(a.float("beta"));
            Tensor::hamming_window_with(len(), options.periodic(periodic()).dtype(dtype()))
        }
        "kaiser_window" => {
            let options = KaiserOptions::new().beta(a.float("beta"));
            Tensor::kaiser_window_with(len(), options.periodic(periodic()).dtype(dtype()))
        }
        _ => return None,
    };
    Some(vec![if result.dtype().is_complex() { result.view_as_real() } else { result }])
}

fn norm(a: &Arguments) -> FftNorm {
    match a.text("norm") {
        "backward" => FftNorm::Backward,
        "ortho" => FftNorm::Ortho,
        "forward" => FftNorm::Forward,
        other => unreachable!("no norm is called {other}"),
    }
}

fn one_dim(a: &Arguments) -> FftOptions {
    let options = FftOptions::new().dim(a.int("dim")).norm(norm(a));
    a.optional("n", Arguments::size).into_iter().fold(options, FftOptions::n)
}

fn several_dims(a: &Arguments) -> FftnOptions {
    let options = FftnOptions::new().norm(norm(a));
    let options = a.optional("s", Arguments::sizes).into_iter().fold(options, FftnOptions::s);
    a.optional("dim", Arguments::ints).into_iter().fold(options, FftnOptions::dim)
}

fn stft_options(a: &Arguments) -> StftOptions {
    let options = StftOptions::new()
        .hop_length(a.size("hop_length"))
        .win_length(a.size("win_length"))
        .center(a.flag("center"))
        .normalized(a.flag("normalized"))
        .onesided(a.flag("onesided"))
        .pad_mode(match a.text("pad_mode") {
            "reflect" => PadMode::Reflect,
            "constant" => PadMode::Constant,
            other => unreachable!("no padding is called {other}"),
        });
    a.optional("window", Arguments::tensor).into_iter().fold(options, StftOptions::window)
}

fn istft_options(a: &Arguments) -> IstftOptions {
    let options = IstftOptions::new()
        .hop_length(a.size("hop_length"))
        .win_length(a.size("win_length"))
        .center(a.flag("center"))
        .normalized(a.flag("normalized"));
    let options =
        a.optional("length", Arguments::size).into_iter().fold(options, IstftOptions::length);
    a.optional("window", Arguments::tensor).into_iter().fold(options, IstftOptions::window)
}
