//! Models on spectrograms.

use super::Step;
use super::data::data;
use super::parts::{classify, descend};
use railgrad::fft::StftOptions;
use railgrad::nn::{BatchNorm, Conv1d, ConvOptions, Linear, Param, Sequential};
use railgrad::prelude::*;

/// What gives `[batch, frames, frequencies]` for a batch of signals.
fn power_spectrum(size: usize, hop: usize) -> impl Fn(&Tensor) -> Tensor {
    let options = StftOptions::new().hop_length(hop).window(&Tensor::hann_window(size));
    move |x| {
        let spectrum = x.stft_with(size, options.clone()).transpose(-2, -1);
        spectrum.real().square() + spectrum.imag().square()
    }
}

pub fn keyword_spotter() -> Step {
    let spectrum = power_spectrum(512, 160);
    let filters = data(3, &[64, 257]).relu() / 64;
    let mut net = Sequential::new()
        .then_fn(move |x| (spectrum(x).linear(&filters, None) + 1e-6).log().transpose(1, 2));
    for dilation in [1, 2, 4] {
        let options = ConvOptions::new().padding(dilation).dilation(dilation);
        net = net.then(Conv1d::with_options(64, 64, 3, options));
        net = net.then(BatchNorm::new(64)).then_fn(Tensor::relu);
    }
    classify(net.then_fn(|x| x.mean_dims(2, false)).then(Linear::new(64, 10)), &[32, 16000])
}

pub fn stft_loss() -> Step {
    let spectra = [512, 1024, 2048].map(|size| power_spectrum(size, size / 4));
    let wave = Param::new(data(1, &[8, 16000]));
    let target = data(2, &[8, 16000]);
    let mut optimizer = optim::Adam::new([wave.clone()], 1e-3);
    Box::new(move || {
        let errors = spectra.iter().map(|spectrum| {
            let level = |x: &Tensor| (spectrum(x) + 1e-3).log();
            level(&wave.get()).l1_loss(&level(&target))
        });
        descend(&mut optimizer, errors.sum())
    })
}
