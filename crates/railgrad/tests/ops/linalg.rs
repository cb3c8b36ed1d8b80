//! Linear systems, determinants and factorisations.

use crate::harness::{normal, table};
use railgrad::linalg::*;
use railgrad::prelude::*;

/// Well-conditioned 3 by 3 matrices.
fn regular<const RANK: usize>(dims: [usize; RANK]) -> Tensor {
    normal(dims) * 0.5 + Tensor::from([[0.0, 3.0, 0.0], [2.0, 0.0, 0.0], [0.0, 0.0, 4.0]])
}

/// Matrices of 3 by 3 whose triangles are well-conditioned too.
fn dominant<const RANK: usize>(dims: [usize; RANK]) -> Tensor {
    normal(dims) * 0.5 + Tensor::eye(3) * 3
}

const ORDERS: [MatrixNorm; 8] = {
    use MatrixNorm::*;
    [Frobenius, Nuclear, One, MinusOne, Two, MinusTwo, Infinity, MinusInfinity]
};

/// A regular matrix, and one of each lower rank.
fn of_every_rank() -> Tensor {
    let matrices = [
        [[2, 1, 0], [1, 3, 1], [0, -1, 2]],
        [[1, 2, 3], [4, 5, 6], [7, 8, 9]],
        [[1, 2, -1], [2, 4, -2], [0, 0, 0]],
        [[0; 3]; 3],
    ];
    Tensor::from(matrices).to_dtype(DType::F64)
}

fn gram(x: &Tensor) -> Tensor {
    x.matmul(&x.transpose(-2, -1))
}

fn joined(parts: &[Tensor]) -> Tensor {
    Tensor::cat(&parts.iter().map(Tensor::flatten).collect::<Vec<_>>(), 0)
}

fn qr_parts(a: &Tensor) -> Tensor {
    joined(&<[Tensor; 2]>::from(qr(a).unwrap()))
}

/// Functions of the factors that do not depend on the vectors' signs.
fn svd_parts(a: &Tensor) -> Tensor {
    let (u, s, vh) = svd_with(a, SvdOptions::new().full_matrices(false)).unwrap();
    joined(&[u.matmul(&vh), &u * &u, s, &vh * &vh])
}

table! {
    solve_matrices: [regular([2, 3, 3]), normal([2, 3, 2])] => |[a, b]| solve(a, b).unwrap();
    solve_vectors: [regular([2, 3, 3]), normal([2, 3])] => |[a, b]| solve(a, b).unwrap();
    solve_broadcast: [regular([2, 1, 3, 3]), normal([2, 1, 2, 3, 1])] => |[a, b]| solve(a, b).unwrap();
    solve_for_nothing: [regular([3, 3]), normal([0, 3, 2])] => |[a, b]| solve(a, b).unwrap();
    inverse: [regular([2, 3, 3])] => |[a]| inv(a).unwrap();
    determinant: [normal([2, 3, 3])] => |[a]| det(a).unwrap();
    log_determinant: [regular([2, 3, 3])] => |[a]| slogdet(a).unwrap().1;
    cholesky_factor: [regular([2, 3, 3])] => |[x]| cholesky(&gram(x)).unwrap();
    qr_tall: [normal([2, 4, 2])] => |[a]| qr_parts(a);
    qr_square: [regular([3, 3])] => |[a]| qr_parts(a);
    qr_wide: [normal([2, 2, 4])] => |[a]| qr_parts(a);
    svd_tall: [normal([2, 4, 2])] => |[a]| svd_parts(a);
    svd_square: [regular([3, 3])] => |[a]| svd_parts(a);
    svd_wide: [normal([2, 2, 4])] => |[a]| svd_parts(a);
    eigh_parts: [regular([2, 3, 3])] => |[x]| {
        let (values, vectors) = eigh(&gram(x)).unwrap();
        joined(&[values, &vectors * &vectors])
    };
    lstsq_tall: [normal([2, 4, 2]), normal([1, 4, 3])] => |[a, b]| lstsq(a, b).unwrap().solution;
    lstsq_wide: [normal([2, 4]), normal([2])] => |[a, b]| lstsq(a, b).unwrap().solution;
    lstsq_of_low_rank: [normal([4, 2]), normal([2, 3]), normal([4])] => |[x, y, b]| {
        lstsq_with(&x.matmul(y), b, LstsqOptions::new().rcond(1e-5)).unwrap().solution
    };
    lower_triangular: [dominant([2, 3, 3]), normal([2, 3, 2])] => |[a, b]| solve_triangular(a, b, false).unwrap();
    upper_triangular_broadcast: [dominant([2, 1, 3, 3]), normal([2, 3, 1])] => |[a, b]| solve_triangular(a, b, true).unwrap();
    unit_triangular_on_the_right: [normal([3, 3]), normal([2, 2, 3])] => |[a, b]| {
        let options = SolveTriangularOptions::new().left(false).unitriangular(true);
        joined(&[true, false].map(|upper| solve_triangular_with(a, b, upper, options).unwrap()))
    };
    cholesky_upper: [regular([3, 3])] => |[x]| cholesky_with(&gram(x), TriangleOptions::new().upper(true)).unwrap();
    solve_by_factor: [normal([2, 3, 2]), dominant([3, 3])] => |[b, l]| cholesky_solve(b, l).unwrap();
    invert_by_factor: [dominant([2, 3, 3])] => |[u]| cholesky_inverse_with(u, TriangleOptions::new().upper(true)).unwrap();
    pinv_tall: [normal([2, 4, 2])] => |[a]| pinv(a).unwrap();
    pinv_wide: [normal([2, 4])] => |[a]| pinv(a).unwrap();
    singular_values: [normal([2, 2, 4])] => |[a]| svdvals(a).unwrap();
    eigenvalues: [regular([2, 3, 3])] => |[x]| eigvalsh(&gram(x)).unwrap();
    positive_log_determinant: [dominant([2, 3, 3])] => |[a]| logdet(a).unwrap();
    powers: [dominant([2, 3, 3]) / 3] => |[a]| joined(&[-2, 0, 1, 5].map(|n| matrix_power(a, n).unwrap()));
    exponential: [normal([2, 2, 2]) * Tensor::from([[[0.1]], [[1.5]]])] => |[a]| matrix_exp(a).unwrap();
    norms: [normal([3, 1, 2])] => |[a]| joined(&ORDERS.map(|ord| matrix_norm_dims(a, ord, [2, 0], true).unwrap()));
    condition_numbers: [regular([3, 3])] => |[a]| joined(&ORDERS.map(|ord| cond_with(a, ord).unwrap()));
}

/// Finite differences would land beside the singular matrices, so the formula is the reference.
#[test]
fn det_has_three_derivatives_at_every_rank() {
    use railgrad::autograd::{BackwardOptions, grad, grad_with};

    fn by_sarrus(a: &Tensor) -> Tensor {
        let at = |row: usize, column: usize| a.select(1, row).select(1, column % 3);
        let term = |j| at(0, j) * (at(1, j + 1) * at(2, j + 2) - at(1, j + 2) * at(2, j + 1));
        term(0) + term(1) + term(2)
    }

    let a = of_every_rank().with_requires_grad();
    let mut results = [det(&a).unwrap(), by_sarrus(&a)];
    let check = |[got, expected]: &[Tensor; 2]| {
        let error = (got - expected).abs().max().item::<f64>();
        assert!(error < 1e-10, "off by {error}");
    };
    check(&[det(&a).unwrap(), by_sarrus(&a)].map(|det| grad(&det, &[&a]).remove(0)));
    for _ in 0..3 {
        let weights = Tensor::randn_with(results[0].shape(), DType::F64);
        let options = || BackwardOptions::new().create_graph(true);
        results = results.map(|result| grad_with(&(result * &weights), &[&a], options()).remove(0));
        check(&results);
    }
}
