//! Linear algebra: PyTorch's answers, factors of awkward matrices, and refusals.

use railgrad::autograd::grad;
use railgrad::linalg::*;
use railgrad::prelude::*;
use railgrad::{ErrorKind, Result};

fn wide(values: impl Into<Tensor>) -> Tensor {
    values.into().to_dtype(DType::F64)
}

fn normal(dims: &[usize]) -> Tensor {
    Tensor::randn_with(dims, DType::F64)
}

fn eye(n: usize) -> Tensor {
    Tensor::eye_with(n, n, DType::F64)
}

fn reduced(a: &Tensor) -> Result<(Tensor, Tensor, Tensor)> {
    svd_with(a, SvdOptions::new().full_matrices(false))
}

#[track_caller]
fn assert_values(got: &Tensor, expected: &[f64], tolerance: f64) {
    assert_eq!(got.numel(), expected.len());
    for (got, expected) in got.to_vec::<f64>().into_iter().zip(expected) {
        assert!((got - expected).abs() <= tolerance, "{got} is not {expected}");
    }
}

#[track_caller]
fn assert_same(got: &Tensor, expected: &Tensor) {
    assert_eq!(got.dims(), expected.dims());
    assert_values(got, &expected.to_vec(), 1e-9);
}

#[track_caller]
fn refusal<T>(result: Result<T>) -> String {
    result.err().expect("a refusal").to_string()
}

#[test]
#[rustfmt::skip]
fn answers_are_pytorchs() {
    for (dtype, tolerance) in [(DType::F32, 1e-6), (DType::F64, 1e-8)] {
        let check = |got: Tensor, expected: &[f64]| {
            assert_eq!(got.dtype(), dtype);
            assert_values(&got, expected, tolerance);
        };
        let a = Tensor::from([[1, 4, 2], [3, -1, 0], [2, 2, 5]]).to_dtype(dtype);
        let tall = Tensor::from([[1, 2], [3, -1], [0, 4]]).to_dtype(dtype);
        let b = Tensor::from([1, 2, 3]).to_dtype(dtype);
        check(solve(&a, &b).unwrap(), &[0.632653061, -0.102040816, 0.387755102]);
        check(inv(&a).unwrap().select(0, 1), &[0.306122449, -0.0204081633, -0.12244898]);
        check(det(&a).unwrap(), &[-49.0]);
        check(slogdet(&a).unwrap().0, &[-1.0]);
        check(slogdet(&a).unwrap().1, &[3.8918203]);
        check(qr(&a).unwrap().0.select(0, 0), &[-0.267261242, 0.831055481, -0.487768609]);
        check(qr(&tall).unwrap().1, &[-3.16227766, 0.316227766, 0.0, 4.57165178]);
        check(svd(&tall).unwrap().1, &[4.5924035, 3.14798826]);
        check(lstsq(&tall, &b).unwrap().solution, &[0.76076555, 0.607655502]);
        check(lstsq(&tall.t(), &b.narrow(0, 0, 2)).unwrap().solution, &[0.311004785, 0.229665072, 0.401913876]);
        let fit = lstsq(&Tensor::from([[1, 2, 3], [4, 5, 6], [7, 8, 9]]).to_dtype(dtype), &(&b * &b)).unwrap();
        assert_eq!(fit.rank.item::<i64>(), 2);
        check(fit.solution, &[1.44444444, 0.444444444, -0.555555556]);

        let lower = Tensor::from([[4, 99, 99], [1, 3, 99], [2, -1, 5]]).to_dtype(dtype).with_requires_grad();
        let first_row_of_grad = |output: Tensor| grad(&output, &[&lower])[0].select(0, 0);
        let (l, values) = (cholesky(&lower).unwrap(), eigh(&lower).unwrap().0);
        check(first_row_of_grad(&l * &a), &[0.53253045, -0.0448452851, -0.542638257]);
        check(first_row_of_grad(&values * &b), &[2.00390676, 0.344899263, 0.771840408]);
        check(l, &[2.0, 0.0, 0.0, 0.5, 1.6583124, 0.0, 1.0, -0.904534034, 1.78376517]);
        check(values, &[1.28552126, 4.14327732, 6.57120142]);
    }
}

#[test]
fn factors_multiply_back_at_any_size_rank_and_scale() {
    railgrad::manual_seed(0);
    let is_orthonormal = |q: &Tensor| assert_same(&q.t().matmul(q), &eye(q.dims()[1]));
    let small =
        [[2, 2], [3, 3], [4, 4], [5, 3], [3, 5], [6, 16], [16, 6], [7, 7], [16, 16], [17, 2]];
    let others = [[1, 1], [2, 0], [0, 2], [0, 0], [70, 9], [61, 67], [140, 135]];
    for [m, n] in small.into_iter().chain(others) {
        let k = m.min(n);
        let low_rank = normal(&[m, k / 2]).matmul(&normal(&[k / 2, n]));
        let gapped = normal(&[m, n]) * normal(&[n]).gt(0);
        for a in
            [normal(&[m, n]), low_rank, gapped, wide(Tensor::ones([m, n])), normal(&[m, n]) * 0.0]
        {
            for (scale, full) in [(1.0, false), (1e200, true), (1e-200, true)] {
                let (q, r) = qr_with(&(&a * scale), QrOptions::new().complete(full)).unwrap();
                is_orthonormal(&q);
                assert_same(&q.matmul(&(r / scale)), &a);

                let options = SvdOptions::new().full_matrices(full);
                let (u, s, vh) = svd_with(&(&a * scale), options).unwrap();
                assert_eq!([u.dims()[1], vh.dims()[0]], if full { [m, n] } else { [k, k] });
                is_orthonormal(&u);
                is_orthonormal(&vh.t());
                assert_same(&(svdvals(&(&a * scale)).unwrap() / scale), &(&s / scale));
                assert!(s.to_vec::<f64>().is_sorted_by(|a, b| a >= b));
                assert_same(&(u.narrow(1, 0, k) * (s / scale)).matmul(&vh.narrow(0, 0, k)), &a);
            }
            let gram = a.matmul(&a.t()) + eye(m);
            let (values, vectors) = eigh(&gram).unwrap();
            is_orthonormal(&vectors);
            assert!(values.to_vec::<f64>().is_sorted());
            let upper = TriangleOptions::new().upper(true);
            assert_same(&eigvalsh_with(&gram.triu(0), upper).unwrap(), &values);
            assert_same(&(&vectors * values).matmul(&vectors.t()), &gram);
            let l = cholesky(&gram).unwrap();
            assert_same(&l.matmul(&l.t()), &gram);
            assert_same(&inv(&gram).unwrap().matmul(&gram), &eye(m));
            assert_same(&cholesky_with(&gram.triu(0), upper).unwrap(), &l.t());
            assert_same(&cholesky_inverse(&l).unwrap().matmul(&gram), &eye(m));
            assert_same(&gram.matmul(&cholesky_solve_with(&a, &l.t(), upper).unwrap()), &a);
            assert_same(&a.matmul(&pinv(&a).unwrap()).matmul(&a), &a);
            let b = a.matmul(&normal(&[n, 2]));
            assert_same(&a.matmul(&lstsq(&a, &b).unwrap().solution), &b);
        }
    }
}

#[test]
fn tiny_matrices_with_graded_columns_or_tied_values_lose_no_digits() {
    railgrad::manual_seed(0);
    for n in 1..=7 {
        let is_orthonormal =
            |q: &Tensor| assert_same(&q.matmul(&q.transpose(1, 2)), &eye(n).expand(q.dims()));
        let graded = normal(&[100, n, n]) * (normal(&[100, 1, n]).abs() * -150.0).exp();
        let tied = normal(&[100, n, n]).round();
        for a in [graded, tied] {
            let (q, r) = qr(&a).unwrap();
            is_orthonormal(&q);
            assert_same(&q.matmul(&r), &a);
            let (u, s, vh) = svd(&a).unwrap();
            is_orthonormal(&u);
            is_orthonormal(&vh);
            assert_same(&det(&a).unwrap().abs(), &s.prod_dims(1, false));
            assert_same(&(u * s.unsqueeze(1)).matmul(&vh), &a);
            let symmetric = &a + a.transpose(1, 2);
            let (values, v) = eigh(&symmetric).unwrap();
            is_orthonormal(&v);
            assert_same(&(&v * values.unsqueeze(1)).matmul(&v.transpose(1, 2)), &symmetric);
        }
    }
}

#[test]
fn large_matrices_whose_singular_values_repeat_lose_no_digits() {
    railgrad::manual_seed(0);
    let values = Tensor::from(Vec::from_iter((0..130).map(|j| j % 3)));
    let [left, right] = [(); 2].map(|()| qr(&normal(&[16, 130, 130])).unwrap().0);
    let a = (left * values).matmul(&right);
    let (u, s, vh) = svd(&a).unwrap();
    assert_same(&svdvals(&a).unwrap(), &s);
    assert_eq!(matrix_rank(&a).unwrap().to_vec::<i64>(), [86; 16]);
    assert_same(&(u * s.unsqueeze(1)).matmul(&vh), &a);
}

#[test]
fn a_large_batch_gives_the_bits_of_its_single_matrices() {
    railgrad::manual_seed(0);
    let (a, b) = (normal(&[100, 1, 4, 4]), normal(&[2, 1, 3, 4, 2]));
    let (x, inverses) = (solve(&a, &b).unwrap(), inv(&a).unwrap());
    assert_same(&a.matmul(&x), &b.expand([2, 100, 3, 4, 2]));
    let singles: Vec<_> = a.unbind(0).iter().map(|a| inv(a).unwrap()).collect();
    assert_eq!(inverses.to_vec::<f64>(), Tensor::stack(&singles, 0).to_vec::<f64>());
}

#[test]
fn empty_batches_and_matrices_have_answers() {
    let none = Tensor::zeros([0, 3, 3]);
    assert_eq!(solve(&none, &Tensor::ones([3])).unwrap().dims(), [0, 3]);
    assert_eq!(lstsq(&none, &Tensor::ones([3, 2])).unwrap().solution.dims(), [0, 3, 2]);
    assert_eq!(svd(&none).unwrap().1.dims(), [0, 3]);
    let empty = Tensor::zeros([2, 0, 0]).with_requires_grad();
    assert_eq!(det(&empty).unwrap().data(), [1.0, 1.0]);
    assert_eq!(grad(&det(&empty).unwrap(), &[&empty])[0].dims(), [2, 0, 0]);
    assert_eq!(slogdet(&empty).unwrap().1.data(), [0.0, 0.0]);
}

#[test]
fn the_first_matrix_without_an_answer_is_named() {
    let mut a = eye(2).expand([50, 3, 2, 2]).contiguous();
    a.set(&[49, 0, 0, 0], 0.0);
    a.set(&[20, 2, 1, 1], 0.0);
    assert_eq!(refusal(inv(&a)), "linalg::inv: the matrix at batch index [20, 2] is singular");
    assert!(refusal(solve(&a, &normal(&[7, 1, 1, 2, 1]))).contains("[20, 2] is singular"));
    assert!(refusal(cholesky(&a)).contains("[20, 2] is not positive definite"));
}

#[test]
fn rounding_does_not_hide_a_singular_matrix_and_scaling_does_not_make_one() {
    for a in [wide([[49, 49], [49, 49]]), wide([[1, 2, 3], [4, 5, 6], [7, 8, 9]])] {
        assert_eq!(refusal(inv(&a)), "linalg::inv: the matrix is singular");
    }
    let scaled = eye(2) * Tensor::from_data(vec![1e150, 1e-150], [2]).unwrap();
    assert_same(&inv(&scaled).unwrap().matmul(&scaled), &eye(2));
    let (sign, log) = slogdet(&Tensor::ones([3, 3])).unwrap();
    assert_eq!((sign.value(), log.value()), (0.0, f32::NEG_INFINITY));
}

#[test]
fn a_determinant_that_fits_does_not_leave_the_range_on_the_way() {
    for scale in [1e200, 1e-200] {
        let diagonal =
            Tensor::from_data(vec![scale, scale, 1.0 / scale, 3.0 / scale], [4]).unwrap();
        assert_values(&det(&(eye(4) * diagonal)).unwrap(), &[3.0], 1e-14);
    }
}

#[test]
fn nan_passes_through_or_is_refused() {
    let a = Tensor::from([[0.0, 1.0], [f32::NAN, 1.0]]).with_requires_grad();
    let of_det = grad(&det(&a).unwrap(), &[&a]).remove(0);
    for result in
        [inv(&a).unwrap(), det(&a).unwrap(), slogdet(&a).unwrap().1, qr(&a).unwrap().1, of_det]
    {
        assert!(result.data().iter().all(|value| value.is_nan()));
    }
    for bad in [f32::NAN, f32::INFINITY] {
        let a = Tensor::from([[1.0, 0.0], [bad, 1.0]]);
        for message in [refusal(svd(&a)), refusal(eigh(&a)), refusal(lstsq(&a, &a))] {
            assert!(message.ends_with("the matrix holds NaN or an infinity"), "{message}");
        }
        assert!(refusal(cholesky(&a)).contains("not positive definite"));
    }
}

#[test]
fn repeated_values_have_a_gradient() {
    let a = eye(3).with_requires_grad();
    assert_same(&grad(&eigh(&a).unwrap().0, &[&a])[0], &eye(3));
    assert_same(&grad(&svd(&a).unwrap().1, &[&a])[0], &eye(3));
}

#[test]
fn factors_without_a_gradient_refuse_a_tracked_input() {
    let a = normal(&[3, 2]).with_requires_grad();
    assert!(refusal(svd(&a)).contains("full_matrices(false)"));
    assert_eq!(
        qr_with(&a, QrOptions::new().complete(true)).unwrap_err().kind(),
        ErrorKind::Autograd
    );
    assert!(no_grad(|| svd(&a)).is_ok() && reduced(&a).unwrap().1.requires_grad());
    assert!(!slogdet(&a.t().matmul(&a)).unwrap().0.requires_grad());
}

#[test]
fn shapes_and_dtypes_that_do_not_fit_are_errors() {
    let a = eye(2).expand([3, 2, 2]);
    assert_eq!(
        refusal(det(&normal(&[2, 3]))),
        "linalg::det: needs square matrices, but the shape is [2, 3]"
    );
    assert!(refusal(qr(&normal(&[2]))).contains("at least 2 dims"));
    assert!(refusal(inv(&Tensor::from([[1]]))).contains("needs f32 or f64"));
    assert!(refusal(solve(&a, &Tensor::ones([2]))).contains("one dtype"));
    for dims in [&[][..], &[3], &[3, 3], &[2, 2, 1]] {
        assert!(refusal(solve(&a, &normal(dims))).contains("does not fit"));
        assert!(refusal(lstsq(&a, &normal(dims))).contains("does not fit"));
    }
    assert!(refusal(lstsq_with(&a, &a, LstsqOptions::new().rcond(f64::NAN))).contains("rcond"));
}

#[test]
fn substitution_reads_its_triangle_alone() {
    railgrad::manual_seed(0);
    for n in [1, 2, 3, 4, 5, 16, 17, 70] {
        for choice in 0..8 {
            let [upper, left, unit] = [1, 2, 4].map(|bit| choice & bit != 0);
            let all = normal(&[2, n, n]) / n as f64;
            let strict = if upper { all.triu(1) } else { all.tril(-1) };
            let diagonal = eye(n) * (normal(&[n]).abs() + 1);
            let meant = &strict + if unit { eye(n) } else { diagonal };
            let given = if unit { &strict } else { &meant };
            let given = given.masked_fill(&given.eq(0), f64::NAN);
            let b = normal(&if left { [3, 1, n, 5] } else { [3, 1, 5, n] });
            let options = SolveTriangularOptions::new().left(left).unitriangular(unit);
            let x = solve_triangular_with(&given, &b, upper, options).unwrap();
            let back = if left { meant.matmul(&x) } else { x.matmul(&meant) };
            assert_same(&back, &b.expand(x.dims()));
        }
    }
    let singular = wide([[1, 0], [1, 0]]);
    assert!(refusal(solve_triangular(&singular, &eye(2), false)).contains("holds a zero"));
    assert!(refusal(cholesky_solve(&normal(&[2]), &eye(2))).contains("does not fit"));
}

#[test]
fn each_matrix_of_a_batch_has_its_own_exponential() {
    let angles = [0.0, 1e-9, 1.0, 300.0];
    let turns = Tensor::from_data(angles.to_vec(), [4, 1, 1]).unwrap() * wide([[0, -1], [1, 0]]);
    let rotations = angles.map(|t: f64| [t.cos(), -t.sin(), t.sin(), t.cos()]);
    assert_values(&matrix_exp(&turns).unwrap(), rotations.as_flattened(), 1e-13);
    let decay = matrix_exp(&wide([[-700]])).unwrap();
    assert_values(&(decay * 700f64.exp()), &[1.0], 1e-12);
    let mixed = matrix_exp(&Tensor::from([[[f32::INFINITY]], [[0.0]], [[-1e30]]])).unwrap();
    assert!(mixed.data()[0].is_nan() && mixed.data()[1..] == [1.0, 0.0]);
}

#[test]
fn powers_take_integers_and_any_exponent() {
    let fibonacci = matrix_power(&Tensor::from([[1, 1], [1, 0]]), 90).unwrap();
    assert_eq!(fibonacci.to_vec::<i64>()[1], 2_880_067_194_370_816_120);
    assert_same(&matrix_power(&wide([[0, 1], [1, 0]]), i64::MIN).unwrap(), &eye(2));
    assert_same(&matrix_power(&(eye(2) * f64::NAN), 0).unwrap(), &eye(2));
    assert!(refusal(matrix_power(&Tensor::ones([2, 2]), -1)).ends_with("is singular"));
}

#[test]
fn tolerances_decide_the_rank() {
    let a = eye(3) * Tensor::from([100.0, 1.0, 0.01]);
    let rank = |options| matrix_rank_with(&a, options).unwrap().item::<i64>();
    let default = RankOptions::new();
    assert_eq!([default, default.atol(0.1), default.atol(0.1).rtol(0.1)].map(rank), [3, 2, 1]);
    assert_values(&pinv_with(&a, default.atol(0.1)).unwrap().trace(), &[1.01], 1e-14);
    assert_eq!(matrix_rank(&Tensor::zeros([2, 0, 1 << 40])).unwrap().to_vec::<i64>(), [0, 0]);
    assert!(refusal(pinv_with(&a, default.rtol(f64::NAN))).contains("rtol"));
}

#[test]
fn norms_and_condition_numbers_follow_their_definitions() {
    use MatrixNorm::*;
    let a = wide([[3, 0], [-4, 5]]);
    let orders = [Frobenius, Nuclear, One, MinusOne, Two, MinusTwo, Infinity, MinusInfinity];
    let norms = Tensor::stack(&orders.map(|ord| matrix_norm(&a, ord).unwrap()), 0);
    assert_values(&norms.square(), &[50.0, 80.0, 49.0, 25.0, 45.0, 5.0, 81.0, 9.0], 1e-12);
    assert_values(&cond(&a).unwrap(), &[3.0], 1e-14);
    assert_values(&cond_with(&a, One).unwrap(), &[4.2], 1e-14);
    assert_eq!(cond_with(&Tensor::ones([2, 2]), Nuclear).unwrap().value(), f32::INFINITY);
    assert_eq!(matrix_norm(&Tensor::zeros([0, 3]), Two).unwrap().value(), 0.0);
    assert!(refusal(matrix_norm(&Tensor::zeros([0, 3]), MinusTwo)).contains("empty"));
    assert!(refusal(matrix_norm_dims(&a, One, 0, false)).contains("two dims"));
    assert!(logdet(&wide([[0, 1], [1, 0]])).unwrap().value().is_nan());
}
