//! The ops of two operands, on the values where they are hard.

use super::*;
use crate::testing::{Rng, at_every_level, values};

fn of_numbers(op: Binary, a: impl Into<Scalar>, b: impl Into<Scalar>, dtype: DType) -> Result<f64> {
    Ok(binary(op, Input::Scalar(a.into()), Input::Scalar(b.into()), dtype)?.read(0))
}

#[test]
fn quotients_round_as_in_python() {
    assert_eq!(of_numbers(Binary::FloorDiv, 1.0, 0.1, DType::F64).unwrap(), 9.0);
    assert_eq!(of_numbers(Binary::FloorDiv, -7, 2, DType::I32).unwrap(), -4.0);
    assert_eq!(of_numbers(Binary::TruncDiv, -7, 2, DType::I32).unwrap(), -3.0);
    assert_eq!(of_numbers(Binary::FloorDiv, i64::MIN, -1, DType::I64).unwrap(), i64::MIN as f64);
    assert!(
        of_numbers(Binary::TruncDiv, 1, 0, DType::U8).unwrap_err().to_string().contains("zero")
    );
}

#[test]
fn fmod_is_exact_for_quotients_of_any_size() {
    let mut rng = Rng::new(30);
    at_every_level(|| {
        for (dtype, scale) in [(DType::F32, 1e2), (DType::F32, 1e7), (DType::F64, 1e16)] {
            let quotients = rng.array(DType::I64, &[3000], scale);
            let y = rng.array(dtype, &[3000], 1.0);
            // Rounded multiples are where the quotient is most easily off by one.
            let x = binary(Binary::Mul, (&quotients).into(), (&y).into(), dtype).unwrap();
            let rests = binary(Binary::Fmod, (&x).into(), (&y).into(), dtype).unwrap();
            let [x, y, rests] = [x, y, rests].map(|array| values::<f64>(&array));
            assert!((0..x.len()).all(|i| rests[i].to_bits() == (x[i] % y[i]).to_bits()));
        }
    });
}

#[test]
fn narrow_integers_give_what_wide_ones_wrap_to() {
    use {Binary::*, Comparison::*, DType::*};
    let mut rng = Rng::new(31);
    at_every_level(|| {
        for (round, dtype) in [Bool, U8, I8, I16].into_iter().cycle().take(28).enumerate() {
            let dims = rng.varied_dims(round);
            let [x, y] = [(); 2].map(|()| rng.array(dtype, &dims, 40_000.0));
            let held = |wide: Array| values::<i64>(&cast(&wide, dtype).unwrap());
            for op in [Add, Sub, Mul, Maximum, Minimum] {
                let run = |dtype| binary(op, (&x).into(), (&y).into(), dtype).unwrap();
                assert!(values::<i64>(&run(dtype)) == held(run(I64)), "{op:?} of {dtype}");
            }
            let divisors = binary(Maximum, (&y).into(), Input::Scalar(1.into()), dtype).unwrap();
            let negated =
                binary(Mul, (&divisors).into(), Input::Scalar((-1).into()), dtype).unwrap();
            for op in [FloorDiv, TruncDiv, Remainder, Fmod] {
                for y in [&divisors, &negated] {
                    let wide = cast(y, I64).unwrap();
                    let run = |y: &Array| binary(op, (&x).into(), y.into(), y.dtype()).unwrap();
                    assert!(values::<i64>(&run(y)) == held(run(&wide)), "{op:?} of {dtype}");
                }
            }
            for op in [Eq, Ne, Lt, Le] {
                let run = |dtype| compare(op, (&x).into(), (&y).into(), dtype).unwrap();
                assert!(
                    values::<bool>(&run(dtype)) == values::<bool>(&run(I64)),
                    "{op:?} of {dtype}"
                );
            }
            for power in 0..5 {
                let got = binary(Pow, (&x).into(), Input::Scalar(power.into()), dtype).unwrap();
                let exponents = crate::ops::copy::full(&dims, power.into(), I64).unwrap();
                let wide = binary(Pow, (&x).into(), (&exponents).into(), I64).unwrap();
                assert!(values::<i64>(&got) == held(wide), "{dtype} to the {power}");
            }
        }
    });
}

#[test]
fn integer_powers_wrap_and_vanish() {
    assert_eq!(of_numbers(Binary::Pow, 3, 6, DType::U8).unwrap(), 217.0);
    assert_eq!([2, 1, -1].map(|base| integer_power(base, -3)), [0, 1, -1]);
}
