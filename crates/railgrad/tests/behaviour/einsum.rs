//! `einsum` against its definition, and what it says of equations that are wrong.

use crate::support::{Cases, panic_of};
use railgrad::prelude::*;

const LETTERS: [char; 5] = ['a', 'b', 'c', 'd', 'e'];

/// The operand's element for each value of all the letters, which are the dims of the result.
fn spelled_out(operand: &Tensor, labels: &[usize], sizes: &[usize]) -> Tensor {
    let steps = |(dim, &label): (usize, &usize)| {
        let along: Vec<i64> =
            (0..sizes.len()).map(|own| if own == label { -1 } else { 1 }).collect();
        Tensor::arange(0, operand.dims()[dim], 1).reshape(along)
    };
    let indices: Vec<Tensor> = labels.iter().enumerate().map(steps).collect();
    operand.index(&indices)
}

#[test]
fn random_equations_give_the_sum_of_their_products() {
    let mut cases = Cases::new(5);
    let spell = |labels: &[usize]| labels.iter().map(|&label| LETTERS[label]).collect::<String>();
    for _ in 0..300 {
        let sizes = LETTERS.map(|_| 1 + cases.below(3));
        let (mut terms, mut operands, mut used) = (Vec::new(), Vec::new(), Vec::new());
        let mut product = Tensor::ones_with([1; 5], DType::F64);
        for _ in 0..1 + cases.below(8) {
            let labels: Vec<usize> = (0..1 + cases.below(4)).map(|_| cases.below(5)).collect();
            let broadcast = cases.below(10);
            let size = |&label: &usize| if label == broadcast { 1 } else { sizes[label] };
            let operand = Tensor::randint(-3, 4, labels.iter().map(size).collect::<Vec<_>>());
            product = &product * spelled_out(&operand, &labels, &sizes);
            operands.push(operand.to_dtype(DType::F64));
            terms.push(spell(&labels));
            used.extend(labels);
        }
        let mut output = Vec::new();
        for label in (0..4).map(|_| cases.below(5)) {
            if used.contains(&label) && !output.contains(&label) {
                output.push(label);
            }
        }
        let summed: Vec<usize> = (0..5).filter(|label| !output.contains(label)).collect();
        let ordered = product.permute([&output[..], &summed].concat());
        let expected = ordered.flatten_dims(output.len(), -1).sum_dims(-1, false);

        let equation = format!("{} -> {}", terms.join(", "), spell(&output));
        let result = Tensor::einsum(&equation, &operands);
        assert_eq!(result.dims(), expected.dims(), "{equation}");
        assert_eq!(result.to_vec::<f64>(), expected.to_vec::<f64>(), "{equation}");
    }
}

#[test]
fn operands_are_not_contracted_in_an_order_that_memory_could_not_hold() {
    let long = Tensor::ones([1 << 20]);
    let result = Tensor::einsum("i,j,i,j", &[&long; 4]);
    assert_eq!(result.value(), 2f32.powi(40));
    assert_eq!(Tensor::einsum("i,j,k,l,i,j,k,l", &[&long; 8]).value(), 2f32.powi(80));
}

#[test]
fn a_wrong_equation_is_told_its_cause() {
    let (a, b) = (Tensor::ones([2, 3]), Tensor::ones([3, 4]));
    for (equation, cause) in [
        ("ij", "subscripts for 1 operands, but got 2"),
        ("ij,j", "operand 1 has 1 subscripts, but shape [3, 4]"),
        ("...ijk,jk", "operand 0 has 3 subscripts"),
        ("i1,jk", "`1` is not a letter"),
        ("ié,jk", "`é` is not a letter"),
        ("i..,jk", "not part of an ellipsis"),
        ("...i...,jk", "more than one ellipsis"),
        ("ij,jk-ik", "arrow"),
        ("ij,jk->i->k", "arrow"),
        ("ij,jk->i,k", "only one output"),
        ("ij,jk->z", "`z` is in no operand"),
        ("ij,jk->ii", "`i` twice"),
        ("ii,jk", "repeats `i` at two sizes"),
        ("ij,kj", "`j` has size 3 in operand 0 of shape [2, 3], but size 4 in operand 1"),
        ("...,...", "`...` has size 2"),
    ] {
        let message = Tensor::try_einsum(equation, &[&a, &b]).unwrap_err().to_string();
        assert!(message.starts_with("einsum: ") && message.contains(cause), "{message}");
    }
    assert!(panic_of(|| Tensor::einsum("", &[&a; 0])).contains("but got 0"));
}
