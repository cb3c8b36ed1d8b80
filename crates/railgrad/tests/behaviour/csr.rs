//! Sparse matrices against their dense twins.

use crate::support::panic_of;
use railgrad::autograd::{BackwardOptions, grad_with, gradcheck};
use railgrad::prelude::*;
use railgrad::sparse::CsrMatrix;

/// Random edges, of which some repeat, and some rows and columns have none.
fn edges(count: usize, shape: [usize; 2]) -> [Tensor; 2] {
    railgrad::manual_seed(0);
    shape.map(|size| Tensor::randint(0, size as i64, [count]))
}

#[test]
fn a_product_is_that_of_the_dense_matrix() {
    for (count, shape, width) in
        [(40, [9, 7], 5), (9000, [3, 200], 70), (0, [2, 3], 2), (5, [4, 4], 0)]
    {
        let [rows, columns] = edges(count, shape);
        let values = Tensor::randn([count]).to_dtype(DType::F64);
        let matrix = CsrMatrix::from_edges(&rows.to_dtype(DType::I32), &columns, &values, shape);
        let dense =
            Tensor::zeros_with(shape, DType::F64).index_put(&[&rows, &columns], &values, true);
        matrix.to_dense().assert_close(&dense);
        let x = Tensor::randn([width, shape[1]]).to_dtype(DType::F64).t();
        matrix.matmul(&x).assert_close(&dense.matmul(&x));
        let vector = dense.sum_dims(1, false);
        matrix.t().matmul(&vector).assert_close(&vector.matmul(&dense));
    }
}

#[test]
fn both_factors_have_first_and_second_derivatives() {
    let [rows, columns] = edges(12, [4, 5]);
    let inputs = [&[12][..], &[5, 2]].map(|dims| Tensor::randn(dims).to_dtype(DType::F64));
    let [values, x] = inputs.map(Tensor::with_requires_grad);
    let matrix = CsrMatrix::from_edges(&rows, &columns, &values, [4, 5]);
    let product = |inputs: &[Tensor]| matrix.with_values(&inputs[0]).matmul(&inputs[1]);
    gradcheck(product, &[&values, &x]).unwrap();
    let gradients = |inputs: &[Tensor]| {
        let loss = product(inputs).pow(2).sum();
        let options = BackwardOptions::new().create_graph(true);
        let grads = grad_with(&loss, &[&inputs[0], &inputs[1]], options);
        Tensor::cat(&[grads[0].flatten(), grads[1].flatten()], 0)
    };
    gradcheck(gradients, &[&values, &x]).unwrap();
}

#[test]
fn what_does_not_fit_is_refused() {
    let ends = Tensor::from([0, 2]);
    let ones = Tensor::ones([2]);
    let refusal = |rows: &Tensor, values: &Tensor, shape| {
        CsrMatrix::try_from_edges(rows, &ends, values, shape).unwrap_err().to_string()
    };
    assert!(refusal(&ends, &ones, [3, 2]).contains("column 2 is out of range for shape [3, 2]"));
    assert!(refusal(&-&ends, &ones, [3, 3]).contains("row -2 is out of range"));
    assert!(refusal(&ones, &ones, [3, 3]).contains("rows must be integers"));
    assert!(refusal(&ends, &Tensor::ones([3]), [3, 3]).contains("do not fit 2 edges"));
    assert!(CsrMatrix::try_from_edges(&ends, &ends, &ones, [usize::MAX, 3]).is_err());
    let matrix = CsrMatrix::from_edges(&ends, &ends, &ones, [3, 3]);
    assert!(panic_of(|| matrix.matmul(&ones)).contains("cannot multiply shapes [3, 3] and [2]"));
}
