//! The higher derivatives of the gamma function's logarithm, from Hurwitz's zeta function.

use super::gamma::BERNOULLI;

/// The Euler-Maclaurin formula takes over from the plain sum this far beyond the exponent.
const MARGIN: f64 = 10.0;

/// `n! / x^(n + 1)`, which may fit although its parts do not.
fn first_term(n: usize, x: f64) -> f64 {
    const LARGEST_FACTORIAL: usize = 170;
    let s = n as f64 + 1.0;
    if n > LARGEST_FACTORIAL {
        return (libm::lgamma(s) - s * x.ln()).exp();
    }
    let root = x.powf(-s / 2.0);
    (2..=n).map(|factor| factor as f64).product::<f64>() * root * root
}

fn power(mut base: f64, mut exponent: usize) -> f64 {
    let mut power = 1.0;
    while exponent > 0 {
        power *= if exponent & 1 == 1 { base } else { 1.0 };
        base *= base;
        exponent >>= 1;
    }
    power
}

/// `n! Σ 1 / (x + k)^(n + 1)` for `x > 0`. Whatever `n` is, the terms vanish within a hundred.
fn scaled_zeta(n: usize, x: f64) -> f64 {
    let first = first_term(n, x);
    let s = n as f64 + 1.0;
    let mut sum = 0.0;
    let mut term = 1.0;
    let mut k = 0.0;
    while x + k < s + MARGIN {
        sum += term;
        k += 1.0;
        let ratio = x / (x + k);
        term = power(ratio, n) * ratio;
        if term < f64::EPSILON / 8.0 || first == 0.0 || first.is_infinite() {
            return first * sum;
        }
    }
    let end = x + k;
    let inverse_square = 1.0 / (end * end);
    let mut factor = s / (2.0 * end);
    let mut rest = 0.5;
    for (j, bernoulli) in (1..).zip(BERNOULLI) {
        let twice = 2.0 * f64::from(j);
        rest += bernoulli * factor;
        factor *=
            (s + twice - 1.0) * (s + twice) * inverse_square / ((twice + 1.0) * (twice + 2.0));
    }
    // The integral is of a lower power, and underflows later than the first term.
    first * (sum + term * rest) + first_term(n - 1, end)
}

/// The derivative of order `n` of the digamma function, for `n >= 2`. Within `4 n + 8` ULP up to
/// `n = 170`, and `16 n` beyond. For `x < 0` those are ULP of the nearest poles' terms.
pub fn polygamma(n: usize, x: f64) -> f64 {
    let sign = if n.is_multiple_of(2) { -1.0 } else { 1.0 };
    if x > 0.0 || x.is_nan() {
        return sign * scaled_zeta(n, x);
    }
    if x == x.floor() {
        return sign * f64::INFINITY;
    }
    // The terms on the left of 0 are those of a whole series, less the ones beyond `x`.
    let poles = sign * scaled_zeta(n, x - x.floor()) + scaled_zeta(n, x.ceil() - x);
    poles - scaled_zeta(n, 1.0 - x)
}
