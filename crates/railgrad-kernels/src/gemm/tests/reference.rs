//! Random operands, and the naive loop that their products are checked against.

use crate::array::Array;
use crate::dtype::DType::{self, *};
use crate::element::Element;
use crate::gemm::{matmul, result_dims};
use crate::testing::{Rng, at_every_level, values};

fn broadcast<T: Element>(array: &Array, dims: &[usize]) -> Vec<T> {
    values(&array.with_layout(array.layout().broadcast_to(dims).unwrap()))
}

/// Calls `expect` with the position of each result, its bias, and the pairs that it multiplies.
pub fn for_each_sum<T: Element>(
    (a, b, bias): &Operands,
    dims: &[usize],
    mut expect: impl FnMut(usize, T, &mut dyn Iterator<Item = (T, T)>),
) {
    let [batch @ .., m, n] = dims else { panic!("rank") };
    let k = a.dims()[a.rank() - 1];
    let a = broadcast::<T>(a, &[batch, &[*m, k]].concat());
    let b = broadcast::<T>(b, &[batch, &[k, *n]].concat());
    let bias = bias.as_ref().map(|bias| broadcast::<T>(bias, dims));
    for at in 0..dims.iter().product() {
        let row = &a[at / n * k..];
        let first = at / (m * n) * k * n + at % n;
        let pair = |step| (row[step], b[first + step * n]);
        expect(at, bias.as_ref().map_or(T::default(), |bias| bias[at]), &mut (0..k).map(pair));
    }
}

pub type Operands = (Array, Array, Option<Array>);

pub fn multiply((a, b, bias): &Operands) -> Array {
    matmul(a, b, bias.as_ref()).unwrap()
}

pub fn describe((a, b, bias): &Operands) -> String {
    let all = [Some(a), Some(b), bias.as_ref()];
    format!("{:?}", all.map(|x| x.map(|x| (x.dtype(), x.layout()))))
}

/// Checks each float result to a few roundings of the sum of its terms' sizes, at every level.
pub fn check(operands: &Operands) {
    check_of(operands, |test| at_every_level(test), || multiply(operands));
}

/// As [`check`], for what `multiply` gives `under` each of some settings.
pub fn check_of(operands: &Operands, under: fn(&dyn Fn()), multiply: impl Fn() -> Array) {
    let dims = result_dims(operands.0.dims(), operands.1.dims()).unwrap();
    let dtype = operands.0.dtype();
    let summing = if dtype == F64 { 32.0 * f64::EPSILON } else { 4.0 * f64::from(f32::EPSILON) };
    let rounding = match dtype {
        F16 => 2f64.powi(-11),
        BF16 => 2f64.powi(-8),
        _ => 0.0,
    };
    let least = if dtype == F16 { 2f64.powi(-25) } else { 0.0 };
    let mut expected = Vec::new();
    for_each_sum::<f64>(operands, &dims, |_, bias, pairs| {
        // Compensated, so that the reference is better than an `f64` product.
        let mut sum = bias;
        let mut lost = 0.0;
        let mut size = bias.abs();
        let mut count = 0.0;
        for term in pairs.map(|(x, y)| x * y) {
            let next = sum + (term - lost);
            lost = if next.is_finite() { (next - sum) - (term - lost) } else { 0.0 };
            sum = next;
            size += term.abs();
            count += 1.0;
        }
        // Equal terms, as broadcasting gives, round the same way all through a block.
        let repeats = [&operands.0, &operands.1].iter().all(|x| x.layout().may_overlap());
        let drift = if repeats { f64::max(1.0, f64::min(count, 512.0) / 8.0) } else { 1.0 };
        expected.push((sum, drift * summing * size + rounding * sum.abs() + least));
    });
    under(&|| {
        let c = multiply();
        assert!(c.dims() == &dims[..] && c.dtype() == dtype && c.layout().is_contiguous());
        for (at, (got, &(sum, bound))) in values::<f64>(&c).into_iter().zip(&expected).enumerate() {
            let close = if sum.is_finite() { (got - sum).abs() <= bound } else { got == sum };
            let agree = close || got.is_nan() && sum.is_nan();
            assert!(agree, "{got} for {sum} at {at} of {}", describe(operands));
        }
    });
}

/// Operands of random layouts whose batch dims broadcast to `batch`, half of them with a bias.
pub fn random(
    rng: &mut Rng,
    dtypes: [DType; 2],
    batch: &[usize],
    [m, k, n]: [usize; 3],
) -> Operands {
    let scale = if dtypes[0].is_float() { 1.0 } else { 2f64.powi(8 * dtypes[0].size() as i32 - 1) };
    let thinned = |rng: &mut Rng, dims: &[usize]| -> Vec<usize> {
        let skipped = if rng.below(3) == 0 { rng.below(dims.len() + 1) } else { 0 };
        dims[skipped..].iter().map(|&size| rng.pick(&[size, size, size, 1])).collect()
    };
    let [a, b] = [(dtypes[0], [m, k]), (dtypes[1], [k, n])].map(|(dtype, last)| {
        let dims = [&thinned(rng, batch)[..], &last].concat();
        rng.array(dtype, &dims, scale)
    });
    let bias_dims = thinned(rng, &result_dims(a.dims(), b.dims()).unwrap());
    (a, b, (rng.below(2) == 0).then(|| rng.array(dtypes[0], &bias_dims, scale)))
}

pub const FLOATS: [[DType; 2]; 8] =
    [[F32; 2], [F32; 2], [F64; 2], [F32; 2], [F16; 2], [BF16; 2], [F32, F16], [F32, BF16]];

/// M, K and N that cross the edge of each kind of block, on each path.
pub const AWKWARD: [[usize; 3]; 19] = [
    [1, 531, 203],
    [530, 520, 70],
    [1, 4200, 37],
    [37, 4200, 1],
    [3, 700, 301],
    [301, 700, 3],
    [11, 300, 530],
    [9, 70, 1024],
    [23, 70, 1100],
    [53, 530, 277],
    [101, 33, 131],
    [545, 9, 270],
    [3000, 3, 3],
    [800, 70, 10],
    [2, 3, 70_000],
    [1, 20_011, 1],
    [7, 9001, 19],
    [33, 8200, 35],
    [1, 5, 9000],
];
