//! The weights of nearest, linear and cubic interpolation, as polynomials.

use crate::number::Real;

/// The weight of one tap, as a cubic in how far a position lies past the pixel before it. The
/// constant coefficient comes first.
#[derive(Clone, Copy)]
pub(super) struct Piece([f64; 4]);

impl Piece {
    pub fn monomial(coefficient: f64, degree: usize) -> Self {
        let mut coefficients = [0.0; 4];
        coefficients[degree] = coefficient;
        Self(coefficients)
    }

    pub fn at(self, x: f64) -> f64 {
        self.truncated_at::<f64, 4>(x)
    }

    /// The value of the first `TERMS`, which must be all that are not 0.
    #[inline(always)]
    pub fn truncated_at<T: Real, const TERMS: usize>(self, x: T) -> T {
        let mut sum = T::of(self.0[TERMS - 1]);
        for below in 1..TERMS {
            sum = sum * x + T::of(self.0[TERMS - 1 - below]);
        }
        sum
    }

    pub fn derivative(self) -> Self {
        let [_, b, c, d] = self.0;
        Self([b, 2.0 * c, 3.0 * d, 0.0])
    }
}

pub(super) const NEAREST: [Piece; 1] = [Piece([1.0, 0.0, 0.0, 0.0])];
pub(super) const LINEAR: [Piece; 2] = [Piece([1.0, -1.0, 0.0, 0.0]), Piece([0.0, 1.0, 0.0, 0.0])];
/// PyTorch's and OpenCV's cubic.
pub(super) const BICUBIC: [Piece; 4] = keys(-0.75);
/// Pillow's cubic, which PyTorch takes to antialias.
const CATMULL_ROM: [Piece; 4] = keys(-0.5);

/// Keys' cubic convolution, whose kernel has the slope `a` at a distance of one pixel.
const fn keys(a: f64) -> [Piece; 4] {
    [
        Piece([0.0, a, -2.0 * a, a]),
        Piece([1.0, 0.0, -a - 3.0, a + 2.0]),
        Piece([0.0, -a, 2.0 * a + 3.0, -a - 2.0]),
        Piece([0.0, 0.0, a, -a]),
    ]
}

/// The low-pass filter of an antialiased resize.
#[derive(Clone, Copy, Debug)]
pub enum Filter {
    /// That of linear interpolation.
    Triangle,
    /// Keys' cubic with a slope of -0.5.
    CatmullRom,
}

impl Filter {
    /// The pieces from the centre outwards, each one pixel wide.
    fn flank(self) -> &'static [Piece] {
        match self {
            Self::Triangle => &[LINEAR[0]],
            Self::CatmullRom => &[CATMULL_ROM[1], CATMULL_ROM[0]],
        }
    }

    pub(super) fn radius(self) -> f64 {
        self.flank().len() as f64
    }

    pub(super) fn at(self, distance: f64) -> f64 {
        let whole = distance.abs() as usize;
        self.flank().get(whole).map_or(0.0, |piece| piece.at(distance.abs() - whole as f64))
    }
}
