//! Fourier transforms: PyTorch's answers, round trips, dtypes, and refusals.

use crate::support::panic_of;
use railgrad::PadMode;
use railgrad::autograd::grad;
use railgrad::fft::*;
use railgrad::prelude::*;

fn real() -> Tensor {
    Tensor::from([[1, 2, 0, -1], [3, 1, 4, 2], [0, 5, -2, 1]]).to_dtype(DType::F64)
}

fn complex() -> Tensor {
    Tensor::complex(&real(), &real().flip(0))
}

fn pairs(x: &Tensor) -> Tensor {
    if x.dtype().is_complex() { x.view_as_real() } else { x.clone() }
}

/// Checks the shape, and the sum of the numbers times `sin 1`, `sin 2` and so on.
#[track_caller]
fn assert_digest(x: Tensor, dims: &[usize], digest: f64) {
    assert_eq!(x.dims(), dims);
    let numbers = pairs(&x).to_vec::<f64>();
    let sum: f64 = numbers.iter().zip(1..).map(|(x, nth)| x * f64::from(nth).sin()).sum();
    assert!((sum - digest).abs() < 1e-8, "{sum}, not {digest}");
}

#[test]
fn transforms_give_pytorchs_numbers() {
    let options = FftnOptions::new;
    assert_digest(fft(&real()), &[3, 4], -5.583199349);
    assert_digest(ifftn(&real()), &[3, 4], 1.472869669);
    assert_digest(rfftn(&real()), &[3, 3], 10.674348459);
    assert_digest(irfftn(&complex()), &[3, 6], -2.147477537);
    assert_digest(hfft(&complex()), &[3, 6], 60.50294832);
    assert_digest(ihfft(&real()), &[3, 3], 2.944068194);
    assert_digest(hfft2(&complex()), &[3, 6], 95.634099079);
    assert_digest(ihfft2(&real()), &[3, 3], 0.405942445);
    assert_digest(ihfftn(&real()), &[3, 3], 0.405942445);
    let padded = options().s([-1, 5]).norm(FftNorm::Ortho);
    assert_digest(hfftn_with(&complex(), padded), &[3, 5], 23.755065741);
    let swapped = options().dim([1, 0]).norm(FftNorm::Forward);
    assert_digest(rfftn_with(&real(), swapped), &[2, 4], 0.966205227);
    assert_digest(irfftn_with(&complex(), options().s([2, -1])), &[2, 6], -2.216998145);
}

#[test]
fn complex_signals_and_windows_give_pytorchs_numbers() {
    let window = Tensor::hamming_window_with(4, HammingOptions::new().dtype(DType::F64));
    let forward = StftOptions::new().hop_length(2);
    let spectra = complex().stft_with(4, forward.clone().window(&window));
    assert_digest(spectra.clone(), &[3, 4, 3], 0.552765249);
    let replicated = forward.window(&complex().select(0, 0)).pad_mode(PadMode::Replicate);
    assert_digest(real().stft_with(4, replicated), &[3, 4, 3], 13.350871367);
    let to_real = IstftOptions::new().hop_length(2).window(&window);
    assert_digest(spectra.istft_with(4, to_real), &[3, 4], 3.7364638);
    let to_complex = IstftOptions::new().window(&complex().select(0, 1)).return_complex(true);
    assert_digest(spectra.istft_with(4, to_complex), &[3, 2], 0.194580143);
}

#[test]
fn windows_give_pytorchs_numbers() {
    let periodic = WindowOptions::new().dtype(DType::F64);
    assert_digest(Tensor::bartlett_window_with(7, periodic), &[7], -1.102139218);
    assert_digest(Tensor::bartlett_window_with(6, periodic.periodic(false)), &[6], -0.512396729);
    assert_digest(Tensor::blackman_window_with(9, periodic), &[9], -0.881822058);
    let symmetric = KaiserOptions::new().periodic(false).dtype(DType::F64);
    for (beta, digest) in [(12.0, -0.060462601), (45.0, -1.240503082), (-200.0, -1.382532947)] {
        assert_digest(Tensor::kaiser_window_with(21, symmetric.beta(beta)), &[21], digest);
    }
    assert_eq!(Tensor::kaiser_window_with(3, symmetric.beta(1e4)).data(), [0.0, 1.0, 0.0]);
    assert_eq!(Tensor::hann_window(4).data(), [0.0, 0.5, 1.0, 0.5]);
    assert_eq!(Tensor::hamming_window(1).data(), [1.0]);
    assert_eq!(Tensor::kaiser_window(0).dims(), [0]);
}

#[test]
fn frequencies_and_shifts_agree() {
    assert_eq!(fftshift(&fftfreq(5)).data(), [-0.4, -0.2, 0.0, 0.2, 0.4]);
    assert!(ifftshift(&fftshift(&real())).equal(&real()));
    assert_eq!(rfftfreq_with(5, FftfreqOptions::new().d(0.1)).data(), [0.0, 2.0, 4.0]);
    assert_eq!(fftfreq(0).dims(), [0]);
}

#[test]
fn long_signals_come_back_and_fused_frames_match_composed_ones() {
    railgrad::manual_seed(1);
    let signal = Tensor::randn_with([2, 1, 20_011], DType::F64).with_requires_grad();
    let points = FftOptions::new().n(20_011);
    irfft_with(&rfft(&signal), points).assert_close(&signal);
    for (n_fft, hop) in [(400, 160), (255, 31)] {
        let window = Tensor::hann_window(n_fft).to_dtype(DType::F64);
        let [fused, composed] = [window.clone(), window.with_requires_grad()].map(|window| {
            let forward = StftOptions::new().hop_length(hop).window(&window);
            let back = IstftOptions::new().hop_length(hop).window(&window).length(20_011);
            let spectra = signal.stft_with(n_fft, forward);
            let restored = spectra.istft_with(n_fft, back);
            restored.assert_close(&signal);
            let loss = pairs(&spectra).sin().sum() + restored.sin().sum();
            [pairs(&spectra), grad(&loss, &[&signal]).remove(0)]
        });
        fused.iter().zip(&composed).for_each(|(fused, composed)| fused.assert_close(composed));
    }
}

#[test]
fn a_nan_stays_in_its_line_and_its_frames() {
    let mut x = Tensor::ones([4, 64]);
    x.slice_assign(s![1, 20], f64::NAN);
    let spoiled = |z: Tensor, dims: [i64; 2]| {
        pairs(&z).isnan().sum_dims(dims, false).gt(0).nonzero().to_vec::<i64>()
    };
    assert_eq!(spoiled(rfft(&x), [1, 2]), [1]);
    assert_eq!(spoiled(x.stft_with(16, StftOptions::new().hop_length(8)), [1, 3]), [1, 2, 1, 3]);
}

#[test]
fn narrow_dtypes_are_transformed_in_single_precision() {
    let x = real().abs();
    let expected = pairs(&fft(&x)).to_dtype(DType::F32);
    for dtype in [DType::U8, DType::U32, DType::I64, DType::F16, DType::BF16] {
        pairs(&fft(&x.to_dtype(dtype))).assert_close(&expected);
        assert_eq!(irfft(&rfft(&x.to_dtype(dtype))).dtype(), DType::F32);
    }
    assert_eq!(x.to_dtype(DType::F16).stft(4).dtype(), DType::C64);
    let wide_window = StftOptions::new().window(&x.select(0, 0));
    assert_eq!(x.to_dtype(DType::F32).stft_with(4, wide_window).dtype(), DType::C128);
}

#[test]
fn empty_inputs_give_empty_results_or_zeros() {
    let huge = FftOptions::new().n(1 << 40);
    assert_eq!(fft_with(&Tensor::zeros([0, 3]), huge).dims(), [0, 1 << 40]);
    assert_eq!(irfft_with(&Tensor::zeros([0]), FftOptions::new().n(3)).data(), [0.0; 3]);
    assert_eq!(Tensor::zeros([0, 32]).stft(8).istft(8).dims(), [0, 32]);
    assert_eq!(pairs(&fftn(&Tensor::from(2.0))).data(), [2.0, 0.0]);
}

#[test]
fn mistakes_are_refused_by_name() {
    let x = Tensor::ones([2, 8]);
    let spectra = x.stft(8);
    let hann = Tensor::hann_window(8);
    let one = FftOptions::new();
    let several = FftnOptions::new;
    let forward = StftOptions::new;
    let back = IstftOptions::new;
    let zeros = || forward().pad_mode(PadMode::Constant);
    let integers = WindowOptions::new().dtype(DType::I64);
    let refusals = [
        (panic_of(|| fft_with(&x, one.n(0))), "fft: cannot transform 0 points"),
        (panic_of(|| fft_with(&x, one.n(1 << 45))), "fft: cannot allocate"),
        (panic_of(|| ifft_with(&x, one.n(usize::MAX))), "ifft: "),
        (panic_of(|| rfft_with(&x, one.dim(2))), "rfft: dim 2 is out of range"),
        (panic_of(|| rfft(&spectra)), "rfft: takes no complex numbers"),
        (panic_of(|| irfft(&Tensor::ones([1]))), "irfft: cannot transform 0 points"),
        (panic_of(|| fft2(&hann)), "fft2: dim -2 is out of range"),
        (panic_of(|| fft2_with(&x, several().s([1 << 24; 2]))), "fft2: cannot allocate"),
        (panic_of(|| fftn_with(&x, several().dim([1, -1]))), "fftn: [1, -1] names dim 1"),
        (panic_of(|| fftn_with(&x, several().s([2; 3]))), "fftn: got 3 sizes"),
        (panic_of(|| rfftn(&Tensor::from(1.0))), "rfftn: needs a dim"),
        (panic_of(|| fftshift_dims(&x, 2)), "fftshift: dim 2 is out of range"),
        (panic_of(|| fftfreq(usize::MAX)), "fftfreq: "),
        (panic_of(|| Tensor::hann_window_with(4, integers)), "hann_window: gives floats"),
        (panic_of(|| x.stft(3)), "stft: hop_length must be at least 1"),
        (panic_of(|| x.stft(16)), "stft: shape [2, 8] has too few samples"),
        (panic_of(|| x.stft_with(9, forward().center(false))), "stft: a frame of 9"),
        (panic_of(|| x.stft_with(1 << 45, zeros())), "stft: cannot allocate"),
        (panic_of(|| x.stft_with(usize::MAX, zeros())), "stft: "),
        (panic_of(|| x.stft_with(4, forward().window(&hann))), "stft: a window of shape [8]"),
        (panic_of(|| x.to_dtype(DType::I16).stft(8)), "stft: needs floats"),
        (panic_of(|| complex().stft_with(4, forward().onesided(true))), "stft: one side"),
        (panic_of(|| x.istft(2)), "istft: needs complex numbers"),
        (panic_of(|| spectra.istft(12)), "istft: an n_fft of 12 needs 7 bins"),
        (panic_of(|| spectra.istft_with(8, back().hop_length(9))), "istft: a hop_length of 9"),
        (panic_of(|| spectra.istft_with(8, back().return_complex(true))), "istft: one side"),
        (panic_of(|| spectra.istft_with(8, back().length(1 << 45))), "istft: cannot allocate"),
        (
            panic_of(|| spectra.istft_with(8, back().window(&hann).center(false))),
            "istft: the window breaks the overlap-add condition",
        ),
    ];
    for (message, start) in refusals {
        assert!(message.starts_with(start), "{message:?} does not start with {start:?}");
    }
}
