//! Solvers, factorisations and matrix functions.

use crate::case::Arguments;
use railgrad::linalg::*;
use railgrad::{Result, Tensor};

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    outputs(op, a).unwrap_or_else(|refusal| panic!("{refusal}"))
}

fn outputs(op: &str, a: &Arguments) -> Result<Option<Vec<Tensor>>> {
    let x = || a.tensor("input");
    let triangle = || TriangleOptions::new().upper(a.flag("upper"));
    Ok(Some(vec![match op {
        "solve" => solve(a.tensor("A"), a.tensor("B"))?,
        "inv" => inv(x())?,
        "det" => det(x())?,
        "slogdet" => return Ok(Some(<[Tensor; 2]>::from(slogdet(x())?).into())),
        "cholesky" => cholesky_with(x(), triangle())?,
        "cholesky_solve" => cholesky_solve_with(x(), a.tensor("factor"), triangle())?,
        "solve_triangular" => {
            let options = SolveTriangularOptions::new().left(a.flag("left"));
            let options = options.unitriangular(a.flag("unitriangular"));
            solve_triangular_with(x(), a.tensor("B"), a.flag("upper"), options)?
        }
        "pinv" => pinv_with(x(), tolerances(a))?,
        "matrix_exp" => matrix_exp(x())?,
        "matrix_power" => matrix_power(x(), a.int("n"))?,
        "matrix_norm" => matrix_norm_dims(x(), order(a), a.ints("dim"), a.flag("keepdim"))?,
        "matrix_rank" => matrix_rank_with(x(), tolerances(a))?,
        "svdvals" => svdvals(x())?,
        "eigvalsh" => eigvalsh_with(x(), TriangleOptions::new().upper(a.text("UPLO") == "U"))?,
        "svd_polar" => {
            let (u, _, vh) = svd_with(x(), SvdOptions::new().full_matrices(false))?;
            u.matmul(&vh)
        }
        "eigh_sqrt" => {
            let (values, vectors) = eigh(&((x() + x().transpose(-2, -1)) / 2))?;
            (&vectors * values.sqrt().unsqueeze(-2)).matmul(&vectors.transpose(-2, -1))
        }
        "qr_positive" => {
            let (q, r) = qr(x())?;
            let signs = r.diagonal(0, -2, -1).sign();
            return Ok(Some(vec![q * signs.unsqueeze(-2), r * signs.unsqueeze(-1)]));
        }
        _ => return Ok(None),
    }]))
}

fn tolerances(a: &Arguments) -> RankOptions {
    let given = |name| a.optional(name, Arguments::float).into_iter();
    given("rtol").fold(given("atol").fold(RankOptions::new(), RankOptions::atol), RankOptions::rtol)
}

fn order(a: &Arguments) -> MatrixNorm {
    match a.text("ord") {
        "fro" => MatrixNorm::Frobenius,
        "nuc" => MatrixNorm::Nuclear,
        "1" => MatrixNorm::One,
        "-1" => MatrixNorm::MinusOne,
        "2" => MatrixNorm::Two,
        "-2" => MatrixNorm::MinusTwo,
        "inf" => MatrixNorm::Infinity,
        "-inf" => MatrixNorm::MinusInfinity,
        other => panic!("no norm has the order `{other}`"),
    }
}
