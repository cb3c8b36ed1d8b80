//! The vector loops against the arithmetic of single numbers, on any layout.

use super::*;
use crate::array::Array;
use crate::dtype::{DType, real_of};
use crate::element::Complex;
use crate::ops::unary::Elementary;
use crate::testing::{Rng, at_every_level, values};

type Wide = Complex<f64>;

fn random(rng: &mut Rng, dtype: DType, dims: &[usize]) -> Array {
    let (layout, len) = rng.layout(dims);
    as_complex(rng.contiguous(real_of(dtype), &[len, 2], 4.0)).unwrap().with_layout(layout)
}

#[test]
fn each_loop_gives_what_single_numbers_do() {
    type Kernel = fn(&Array, &Array) -> crate::error::Result<Array>;
    type Naive = fn(Wide, Wide) -> Wide;
    let rows: [(Kernel, Naive); 9] = [
        (|a, b| mul(a.into(), b.into(), a.dtype()), |x, y| x * y),
        (|a, b| mul(a.into(), (&part(b, Part::Real)?).into(), a.dtype()), |x, y| x * y.re),
        (|a, b| mul_conj(a.into(), b.into(), a.dtype()), |x, y| x * y.conj()),
        (|a, b| div(a.into(), b.into(), a.dtype()), |x, y| x / y),
        (|a, _| polar((&abs(a)?).into(), &angle(a)?, a.dtype()), |x, _| x),
        (
            |a, b| with_length(a.into(), (&abs(b)?).into(), a.dtype()),
            |x, y| x / x.norm() * y.norm(),
        ),
        (|a, _| function(Elementary::Exp, a), |x, _| x.exp()),
        (|a, _| function(Elementary::Log, a), |x, _| x.ln()),
        (|a, _| function(Elementary::Sqrt, a), |x, _| x.sqrt()),
    ];
    let mut rng = Rng::new(40);
    at_every_level(|| {
        for (dtype, tolerance) in [(DType::C64, 1e-6), (DType::C128, 1e-13)].repeat(10) {
            let dims = rng.dims(2, 40);
            let [a, b] = [(); 2].map(|()| random(&mut rng, dtype, &dims));
            for (row, (kernel, naive)) in rows.iter().enumerate() {
                let expected = values(&a).into_iter().zip(values(&b)).map(|(x, y)| naive(x, y));
                for (got, want) in values::<Wide>(&kernel(&a, &b).unwrap()).iter().zip(expected) {
                    assert!((got - want).norm() <= tolerance * want.norm(), "row {row}: {got}");
                }
            }
        }
    });
}
