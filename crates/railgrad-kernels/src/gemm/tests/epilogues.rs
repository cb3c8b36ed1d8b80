//! Prepacked right operands, and epilogues on every strategy.

use super::reference::*;
use crate::dtype::DType::*;
use crate::epilogue::{Activation, Epilogue};
use crate::error::ErrorKind;
use crate::gemm::{Rhs, matmul_transposed, matmul_with, prepack};
use crate::testing::{Rng, at_every_level, at_every_thread_count, values};

/// M, K and N that take a prepacked B through each kernel, block and split of K.
const PREPACKED: [[usize; 3]; 14] = [
    [1, 1, 256],
    [1, 531, 321],
    [2, 40, 257],
    [3, 600, 290],
    [4, 520, 600],
    [5, 4200, 270],
    [8, 70, 259],
    [11, 33, 270],
    [17, 530, 277],
    [150, 70, 1100],
    [1, 8300, 260],
    [18, 8200, 257],
    [5, 9, 20],
    [3, 0, 300],
];

#[test]
fn a_prepacked_matrix_multiplies_like_its_source_and_unpacks_to_it() {
    let mut rng = Rng::new(20);
    for sizes in PREPACKED {
        for dtypes in [[F32; 2], rng.pick(&FLOATS[4..]), rng.pick(&FLOATS[2..])] {
            let operands = random(&mut rng, dtypes, &[], sizes);
            let (a, b, bias) = &operands;
            let multiply = || {
                let packed = prepack(b).unwrap();
                let transposed = b.with_layout(b.layout().transpose(0, 1));
                let unpacked = packed.unpack_transposed().unwrap();
                assert!(unpacked.dims() == transposed.dims() && unpacked.dtype() == b.dtype());
                assert!(values::<f64>(&unpacked) == values::<f64>(&transposed));
                let epilogue = Epilogue { bias: bias.as_ref(), ..Epilogue::default() };
                matmul_with(a, Rhs::Prepacked(&packed), epilogue).unwrap()
            };
            check_of(&operands, |test| at_every_level(test), multiply);
            at_every_thread_count(|| values::<f64>(&multiply()));
        }
    }
}

#[test]
fn a_prepacked_matrix_multiplies_as_its_transpose() {
    let mut rng = Rng::new(23);
    let sizes = [[1, 300, 5], [3, 513, 131], [9, 257, 260], [540, 270, 9], [0, 260, 4], [4, 9, 20]];
    for sizes in sizes {
        for dtypes in [[F32; 2], rng.pick(&FLOATS[4..]), [F64; 2]] {
            let (a, b, _) = random(&mut rng, dtypes, &[], sizes);
            let transposed = b.with_layout(b.layout().transpose(0, 1));
            let operands = (a, b, None);
            let multiply =
                || matmul_transposed(&operands.0, &prepack(&transposed).unwrap()).unwrap();
            check_of(&operands, |test| at_every_level(test), multiply);
            at_every_thread_count(|| values::<f64>(&multiply()));
        }
    }
}

#[test]
fn a_prepacked_matrix_serves_a_batch_of_any_layout() {
    let mut rng = Rng::new(21);
    for round in 0..24 {
        let [of_a, of_b] = FLOATS[round % FLOATS.len()];
        let dims = [2, 3, rng.pick(&[1, 2, 18]), 13];
        let operands = (rng.array(of_a, &dims, 1.0), rng.array(of_b, &[13, 260], 1.0), None);
        let multiply = || {
            let packed = prepack(&operands.1).unwrap();
            matmul_with(&operands.0, Rhs::Prepacked(&packed), Epilogue::default()).unwrap()
        };
        check_of(&operands, |test| at_every_level(test), multiply);
    }
}

#[test]
fn the_epilogue_meets_each_finished_sum_once() {
    let mut rng = Rng::new(22);
    let small = [[4, 4, 4], [70, 20, 1]];
    for sizes in AWKWARD.into_iter().chain(PREPACKED).chain(small) {
        for round in 0..3 {
            let dtypes = rng.pick(&FLOATS);
            let batch = if round == 0 && sizes[1] < 100 { &[3][..] } else { &[] };
            let (a, b, bias) = random(&mut rng, dtypes, batch, sizes);
            let plain = Epilogue { bias: bias.as_ref(), ..Epilogue::default() };
            let dims = crate::gemm::result_dims(a.dims(), b.dims()).unwrap();
            let residual = rng.array(dtypes[0], &dims, 1.0);
            // Applied twice or too early, a slope gives other numbers.
            let activation = Some(Activation::LeakyRelu { slope: 0.5 });
            let fused = Epilogue { residual: Some(&residual), activation, ..plain };
            // Halves are rounded once if fused, and else before the residual too.
            let tolerance = if dtypes[0].size() == 2 { 2f64.powi(-7) } else { 1e-7 };
            at_every_thread_count(|| {
                let packed = (round == 1).then(|| prepack(&b).unwrap());
                let rhs = packed.as_ref().map_or(Rhs::Strided(&b), Rhs::Prepacked);
                let sums = values::<f64>(&matmul_with(&a, rhs, plain).unwrap());
                let got = values::<f64>(&matmul_with(&a, rhs, fused).unwrap());
                for ((got, sum), added) in got.iter().zip(sums).zip(values::<f64>(&residual)) {
                    let expected = (sum + added).max(0.5 * (sum + added));
                    let bound = tolerance * (sum.abs() + 1.0);
                    assert!((got - expected).abs() <= bound, "{got} for {expected} in {sizes:?}");
                }
                got
            });
        }
    }
}

#[test]
fn an_epilogue_that_does_not_fit_is_an_error() {
    let mut rng = Rng::new(23);
    let mut kind = |dtype, of_residual, dims: &[usize]| {
        let square = rng.contiguous(dtype, &[2, 2], 1.0);
        let residual = rng.contiguous(of_residual, dims, 1.0);
        let epilogue = Epilogue { residual: Some(&residual), ..Epilogue::default() };
        matmul_with(&square, Rhs::Strided(&square), epilogue).err().map(|error| error.kind())
    };
    assert_eq!(kind(F32, F32, &[2]), Some(ErrorKind::Shape));
    assert_eq!(kind(F32, F16, &[2, 2]), Some(ErrorKind::DType));
    assert_eq!(kind(I32, I32, &[2, 2]), Some(ErrorKind::DType));
}
