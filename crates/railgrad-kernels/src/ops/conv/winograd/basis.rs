//! The matrices of Toom and Cook's method along one axis, from the points that it interpolates at.

/// F(`RESULTS`, `TAPS`): the results are `results · (filter · taps ⊙ window · pixels)`.
pub(super) struct Basis<const RESULTS: usize, const TAPS: usize, const POINTS: usize> {
    pub window: [[f32; POINTS]; POINTS],
    pub filter: [[f32; TAPS]; POINTS],
    pub results: [[f32; POINTS]; RESULTS],
    /// The transpose of `results`.
    pub gradient: [[f32; RESULTS]; POINTS],
    /// The transpose of `filter`.
    pub weights: [[f32; POINTS]; TAPS],
}

/// For an axis that the filters have no extent along.
pub(super) const F1_1: Basis<1, 1, 1> = Basis::at(&[]);

/// No factor is rounded, so whole numbers stay exact.
pub(super) const F2_3: Basis<2, 3, 4> = Basis::at(&[0.0, 1.0, -1.0]);

// These points give less than half the error of small whole numbers. They are short in binary, so
// only the factors of the filter are rounded.
pub(super) const F4_2: Basis<4, 2, 5> = Basis::at(&[0.0, -1.0, 0.625, 1.625]);
pub(super) const F4_3: Basis<4, 3, 6> = Basis::at(&[0.0, 0.625, -0.625, 1.625, -1.625]);
pub(super) const F2_5: Basis<2, 5, 6> = Basis::at(&[0.0, 0.625, -0.625, 1.625, -1.625]);
pub(super) const F2_7: Basis<2, 7, 8> = Basis::at(&[0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0]);

impl<const RESULTS: usize, const TAPS: usize, const POINTS: usize> Basis<RESULTS, TAPS, POINTS> {
    /// At the `finite` points, and at infinity.
    const fn at(finite: &[f64]) -> Self {
        assert!(POINTS == RESULTS + TAPS - 1 && POINTS == finite.len() + 1);
        let mut window = [[0.0; POINTS]; POINTS];
        let mut filter = [[0.0; TAPS]; POINTS];
        let mut gradient = [[0.0; RESULTS]; POINTS];
        let mut nth = 0;
        while nth < finite.len() {
            let (coefficients, value) = vanishing(finite, nth, finite[nth]);
            window[nth] = coefficients;
            filter[nth] = powers(finite[nth], 1.0 / value);
            gradient[nth] = powers(finite[nth], 1.0);
            nth += 1;
        }
        window[nth] = vanishing(finite, nth, 0.0).0;
        filter[nth][TAPS - 1] = 1.0;
        gradient[nth][RESULTS - 1] = 1.0;
        Self { window, filter, results: transpose(gradient), gradient, weights: transpose(filter) }
    }
}

/// The coefficients of the monic polynomial with all `roots` but the `skipped` one, and its value at `x`.
const fn vanishing<const N: usize>(roots: &[f64], skipped: usize, x: f64) -> ([f32; N], f64) {
    let mut coefficients = powers(0.0, 1.0);
    let mut value = 1.0;
    let mut nth = 0;
    while nth < roots.len() {
        if nth != skipped {
            let mut power = N;
            while power > 0 {
                power -= 1;
                let lower = if power > 0 { coefficients[power - 1] } else { 0.0 };
                coefficients[power] = lower - roots[nth] as f32 * coefficients[power];
            }
            value *= x - roots[nth];
        }
        nth += 1;
    }
    (coefficients, value)
}

/// `first`, `first · base`, `first · base²` and so on.
const fn powers<const N: usize>(base: f64, mut first: f64) -> [f32; N] {
    let mut powers = [0.0; N];
    let mut nth = 0;
    while nth < N {
        powers[nth] = first as f32;
        first *= base;
        nth += 1;
    }
    powers
}

const fn transpose<const M: usize, const N: usize>(matrix: [[f32; N]; M]) -> [[f32; M]; N] {
    let mut transposed = [[0.0; M]; N];
    let mut nth = 0;
    while nth < M * N {
        transposed[nth % N][nth / N] = matrix[nth / N][nth % N];
        nth += 1;
    }
    transposed
}
