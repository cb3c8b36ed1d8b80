//! Complex arithmetic on a batch of spectrograms, and complex products.

use crate::{Workload, call, rand, with_backward};
use railgrad::{DType, Tensor};

/// Clips, frequencies and frames.
const DIMS: [usize; 3] = [8, 257, 501];

fn spectra() -> Tensor {
    Tensor::randn_with(DIMS, DType::C64)
}

fn matrix(rows: usize, cols: usize) -> Tensor {
    Tensor::randn_with([rows, cols], DType::C64)
}

#[rustfmt::skip]
pub const WORKLOADS: &[Workload] = &[
    ("complex/mul", || call([spectra(), spectra()], |[a, b]| a * b)),
    ("complex/mul+backward", || with_backward([spectra(), spectra()], |[a, b]| a * b)),
    ("complex/mask", || call([spectra(), rand(DIMS)], |[z, mask]| z * mask)),
    ("complex/mask+backward", || with_backward([spectra(), rand(DIMS)], |[z, mask]| z * mask)),
    ("complex/div", || call([spectra(), spectra()], |[a, b]| a / b)),
    ("complex/abs", || call(spectra(), Tensor::abs)),
    ("complex/abs+backward", || with_backward([spectra()], |[z]| z.abs())),
    ("complex/power", || call(spectra(), |z| z.real().square() + z.imag().square())),
    ("complex/power+backward", || with_backward([spectra()], |[z]| z.real().square() + z.imag().square())),
    ("complex/angle", || call(spectra(), Tensor::angle)),
    ("complex/polar", || call([rand(DIMS), rand(DIMS)], |[abs, angle]| Tensor::polar(abs, angle))),
    ("complex/exp", || call(spectra(), Tensor::exp)),
    ("complex/log", || call(spectra(), Tensor::log)),
    ("complex/sum", || call(spectra(), |z| z.sum_dims(-1, false))),
    ("complex/matmul", || call([matrix(512, 512), matrix(512, 512)], |[a, b]| a.matmul(b))),
    ("complex/matvec", || call([matrix(1024, 1024), matrix(1024, 1)], |[a, b]| a.matmul(b))),
];
