//! The entropy of Poisson and binomial counts, which has no closed form.

use super::normal::HALF_LN_TAU;
use crate::Tensor;

/// From this variance on, the expansion is right to 13 digits. Below, the sum takes up to 250 terms.
const EXPANSION_FROM: f64 = 64.0;

/// The entropy less that of a normal distribution of the same variance `v`. Row `k` is the term in
/// `1 / v^(k + 1)`, as a polynomial in `p (1 - p)`, which is 0 for a Poisson count. It is the mean
/// of Stirling's series for `log(count!)`, expanded around the mean count.
const EXPANSION: [&[f64]; 6] = [
    &[-1.0 / 12.0, 1.0 / 3.0],
    &[-1.0 / 24.0, 1.0 / 6.0, -1.0 / 12.0],
    &[-19.0 / 360.0, 17.0 / 60.0, -1.0 / 3.0, 1.0 / 90.0],
    &[-9.0 / 80.0, 23.0 / 30.0, -22.0 / 15.0, 2.0 / 3.0, 1.0 / 120.0],
    &[-863.0 / 2520.0, 715.0 / 252.0, -949.0 / 126.0, 41.0 / 6.0, -4.0 / 3.0, -1.0 / 210.0],
    &[
        -1375.0 / 1008.0,
        373.0 / 28.0,
        -3803.0 / 84.0,
        3932.0 / 63.0,
        -181.0 / 6.0,
        8.0 / 3.0,
        -1.0 / 252.0,
    ],
];

/// The entropy of the count of successes of probability `p <= 1 / 2`, given its `mean`. A Poisson
/// count has a `p` of 0. Both are `f64`.
pub(super) fn entropy(mean: &Tensor, p: &Tensor) -> Tensor {
    let variance = mean * (1 - p);
    let is_narrow = variance.lt(EXPANSION_FROM);
    let wide = by_expansion(is_narrow.where_cond(EXPANSION_FROM, variance), p * (1 - p));
    if !is_narrow.any().item::<bool>() {
        return wide;
    }
    is_narrow.where_cond(by_sum(is_narrow.where_cond(mean, 0), is_narrow.where_cond(p, 0)), wide)
}

fn by_expansion(variance: Tensor, trial_variance: Tensor) -> Tensor {
    let zero = trial_variance.zeros_like();
    let term = |row: &[f64]| row.iter().rfold(zero.clone(), |sum, c| sum * &trial_variance + *c);
    let correction = EXPANSION.iter().rfold(zero.clone(), |sum, row| (sum + term(row)) / &variance);
    variance.log() * 0.5 + (HALF_LN_TAU + 0.5) + correction
}

/// Adds up `-P log(P)` count by count, until the tail of the largest mean is below rounding.
fn by_sum(mean: Tensor, p: Tensor) -> Tensor {
    let largest: f64 = mean.max().item();
    let counts = (largest + 9.0 * largest.sqrt() + 20.0) as u32;
    // `log(1 - p) / p` is `-1 - p / 2` to rounding below this, where the quotient's slope cancels.
    let is_rare = p.lt(1e-8);
    let common = is_rare.where_cond(0.5, &p);
    let mut log = is_rare.where_cond(-1 - &p * 0.5, (-&common).log1p() / common) * &mean;
    let mut sum = log.exp() * &log;
    let failure = 1 - &p;
    for count in 1..counts {
        // The ratio to the probability before is 0 or less once the trials are used up.
        let ratio = (&mean - &p * (count - 1)) / (&failure * count);
        log += ratio.clamp_min(f64::MIN_POSITIVE).log();
        sum = sum.addcmul(&log.exp(), &log, 1);
    }
    -sum
}
