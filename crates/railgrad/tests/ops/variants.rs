//! A row on inputs that it was not written for: broadcast, empty, of one element, 0-d, and of every
//! dtype. The op may refuse them at the caller's line. Otherwise it must work, backward too.

use crate::harness::{Op, assert_close};
use crate::panics::outcome_of;
use railgrad::autograd::{grad, gradcheck};
use railgrad::prelude::*;
use std::collections::BTreeSet;
use std::path::Path;

pub fn check(inputs: &[Tensor], op: Op) {
    for (input, x) in inputs.iter().enumerate() {
        let with = |x: Tensor| [&inputs[..input], &[x], &inputs[input + 1..]].concat();
        for dim in (0..x.rank()).filter(|&dim| x.dims()[dim] > 1) {
            let broadcast = x.narrow(dim, 0, 1).expand(x.dims());
            let [got, expected] =
                [broadcast.clone(), broadcast.contiguous()].map(|x| run(&with(x), op));
            assert_eq!(got.len(), expected.len(), "a broadcast input is refused if its copy is");
            for (got, expected) in got.iter().zip(&expected) {
                assert_close(
                    got,
                    expected,
                    1e-9,
                    &format!("with dim {dim} of input {input} broadcast"),
                );
            }
        }
        if x.numel() > 0 {
            run(&with(x.flatten().select(0, 0)), op);
        }
        for dtype in [DType::F16, DType::I32, DType::Bool] {
            run(&with(x.to_dtype(dtype)), op);
        }
    }

    // Dims of equal size change together, so that most shapes still fit each other.
    let sizes: BTreeSet<usize> = inputs.iter().flat_map(|x| x.dims().to_vec()).collect();
    for (&size, len) in sizes.iter().flat_map(|size| [(size, 0), (size, 1)]) {
        let cut = |x: &Tensor| {
            let dims = (0..x.rank()).filter(|&dim| x.dims()[dim] == size);
            dims.fold(x.clone(), |x, dim| x.narrow(dim, 0, len.min(size)))
        };
        run(&Vec::from_iter(inputs.iter().map(cut)), op);
    }

    for dtype in [DType::F16, DType::BF16, DType::I64, DType::U8, DType::U32, DType::Bool] {
        let cast = |x: &Tensor| if x.dtype().is_float() { x.to_dtype(dtype) } else { x.clone() };
        run(&Vec::from_iter(inputs.iter().map(cast)), op);
    }

    let floats = Vec::from_iter((0..inputs.len()).filter(|&i| inputs[i].dtype().is_float()));
    check_complex(inputs, &floats, op);
    if floats.len() > 1 {
        floats.chunks(1).for_each(|one| check_complex(inputs, one, op));
    }
}

/// An op that takes the `chosen` inputs as complex numbers must have the gradient for those. A
/// backward rule that is meant for reals lacks a conjugate.
fn check_complex(inputs: &[Tensor], chosen: &[usize], op: Op) {
    let mut inputs = inputs.to_vec();
    for &input in chosen {
        let x = inputs[input].to_dtype(DType::F64);
        let imag = Tensor::linspace_with(0.3, 0.7, x.numel(), DType::F64).reshape(x.dims());
        inputs[input] = Tensor::complex(&x, &imag);
    }
    if !chosen.is_empty() && run(&inputs, op).last().is_some_and(Tensor::requires_grad) {
        gradcheck(op, &Vec::from_iter(&tracked(&inputs))).unwrap();
    }
}

/// The inputs, with each that can have a gradient a new leaf.
pub fn tracked(inputs: &[Tensor]) -> Vec<Tensor> {
    let leaf = |x: &Tensor| match x.dtype().is_float() || x.dtype().is_complex() {
        true => x.clone().with_requires_grad(),
        false => x.clone(),
    };
    inputs.iter().map(leaf).collect()
}

/// The result and the gradients, or nothing if the op refuses.
fn run(inputs: &[Tensor], op: Op) -> Vec<Tensor> {
    let inputs = tracked(inputs);
    let kinds = Vec::from_iter(inputs.iter().map(|x| (x.dtype(), x.dims(), x.strides())));
    // A panic in the backward pass is not caught, and needs this to be understood.
    println!("on {kinds:?}");
    let output = match outcome_of(|| op(&inputs)) {
        Ok(output) => output,
        Err(panic) => {
            let is_at_the_row = Path::new(&panic.file).parent() == Path::new(file!()).parent();
            assert!(is_at_the_row, "on {kinds:?}, {} panics: {}", panic.file, panic.message);
            return Vec::new();
        }
    };
    if !output.requires_grad() {
        return vec![output];
    }
    let leaves = Vec::from_iter(inputs.iter().filter(|x| x.requires_grad()));
    let weights = Tensor::linspace(1, 2, output.numel()).reshape(output.dims());
    let mut results = grad(&(&output * weights).real(), &leaves);
    for (grad, leaf) in results.iter().zip(leaves) {
        assert_eq!((grad.dtype(), grad.dims()), (leaf.dtype(), leaf.dims()), "on {kinds:?}");
    }
    results.push(output);
    results
}
