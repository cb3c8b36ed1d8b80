//! Fourier transforms. Complex operands and results are real pairs.

use crate::harness::{between, normal, table};
use railgrad::fft::*;
use railgrad::{PadMode, Tensor};

fn points(n: usize) -> FftOptions {
    FftOptions::new().n(n)
}

fn frames(hop: usize, window: &Tensor) -> StftOptions {
    StftOptions::new().hop_length(hop).win_length(window.numel()).window(window)
}

fn overlaps(hop: usize, window: &Tensor) -> IstftOptions {
    IstftOptions::new().hop_length(hop).win_length(window.numel()).window(window)
}

table! {
    forward: [normal([3, 5, 2])] => |[z]| fft(&z.view_as_complex()).view_as_real();
    forward_of_real: [normal([3, 4])] => |[x]| fft_with(x, points(5).dim(0)).view_as_real();
    inverse_cropped: [normal([6, 2])] => |[z]| ifft_with(&z.view_as_complex(), points(4)).view_as_real();
    forward_2d: [normal([3, 4, 2])] => |[z]| fft2(&z.view_as_complex()).view_as_real();
    inverse_2d: [normal([3, 4, 2])] => |[z]| ifft2(&z.view_as_complex()).view_as_real();
    forward_nd: [normal([2, 3, 3])] => |[x]| fftn_with(x, FftnOptions::new().s([4, 2])).view_as_real();
    inverse_nd: [normal([2, 3, 3])] => |[x]| ifftn(x).view_as_real();
    real_even: [normal([3, 8])] => |[x]| rfft(x).view_as_real();
    real_odd_padded: [normal([4, 3])] => |[x]| {
        rfft_with(x, points(7).dim(0).norm(FftNorm::Ortho)).view_as_real()
    };
    to_real_even: [normal([3, 4, 2])] => |[z]| irfft(&z.view_as_complex());
    to_real_odd_padded: [normal([3, 2])] => |[z]| irfft_with(&z.view_as_complex(), points(9));
    to_real_of_real: [normal([2, 3])] => |[x]| irfft(x);
    real_2d: [normal([3, 4])] => |[x]| rfft2(x).view_as_real();
    to_real_2d: [normal([4, 3, 2])] => |[z]| irfft2(&z.view_as_complex());
    real_nd: [normal([2, 3, 3])] => |[x]| rfftn_with(x, FftnOptions::new().dim([2, 0])).view_as_real();
    to_real_nd: [normal([2, 2, 3, 2])] => |[z]| irfftn(&z.view_as_complex());
    hermitian: [normal([3, 4, 2])] => |[z]| hfft(&z.view_as_complex());
    to_hermitian: [normal([2, 5])] => |[x]| ihfft(x).view_as_real();
    hermitian_2d: [normal([4, 3, 2])] => |[z]| hfft2(&z.view_as_complex());
    to_hermitian_2d: [normal([3, 4])] => |[x]| ihfft2(x).view_as_real();
    hermitian_nd: [normal([4, 3, 2])] => |[z]| hfftn_with(&z.view_as_complex(), FftnOptions::new().s([3, 5]));
    to_hermitian_nd: [normal([2, 3, 2])] => |[x]| ihfftn(x).view_as_real();
    shift: [normal([3, 4])] => |[x]| fftshift(x);
    unshift: [normal([3, 4])] => |[x]| ifftshift_dims(x, 0);

    short_time: [normal([2, 11]), normal([6])] => |[x, w]| x.stft_with(6, frames(2, w)).view_as_real();
    short_time_odd: [normal([12]), normal([3])] => |[x, w]| {
        x.stft_with(5, frames(3, w).pad_mode(PadMode::Constant).normalized(true)).view_as_real()
    };
    short_time_of_both_sides: [normal([9]), normal([4])] => |[x, w]| {
        x.stft_with(4, frames(2, w).onesided(false).pad_mode(PadMode::Replicate)).view_as_real()
    };
    short_time_of_complex: [normal([9, 2]), normal([4, 2])] => |[z, w]| {
        z.view_as_complex().stft_with(4, frames(2, &w.view_as_complex())).view_as_real()
    };
    overlap_add: [normal([2, 4, 3, 2]), between(0.5, 1.0, [6])] => |[z, w]| {
        z.view_as_complex().istft_with(6, overlaps(2, w))
    };
    overlap_add_padded: [normal([3, 4, 2]), between(0.5, 1.0, [5])] => |[z, w]| {
        z.view_as_complex().istft_with(5, overlaps(3, w).center(false).length(16))
    };
    overlap_add_to_complex: [normal([4, 3, 2]), between(0.5, 1.0, [4])] => |[z, w]| {
        z.view_as_complex().istft_with(4, overlaps(2, w).return_complex(true)).view_as_real()
    };
}
