//! Gamma, Poisson and binomial draws, which take a varying number of random words.
//!
//! Each element takes one word of the stream as the seed of a stream of its own, so no draw depends
//! on another or on the threads. All is computed in `f64` with `libm`, so none depends on the CPU.
//! A proposal is accepted more often than not whatever the parameters are, which bounds the time.

use super::copy;
use super::random::{Stream, unit_f64};
use crate::array::Array;
use crate::dtype::DType;
use crate::layout::Layout;
use crate::math::special::digamma_positive;
use crate::simd::portable::Portable;
use crate::strided::lines::build;
use crate::strided::{Input, Map, map};
use crate::{ensure, error::Result, shape};
use libm::{exp, log, log1p};
use std::f64::consts::TAU;

/// The draws in a task. Each takes tens of nanoseconds.
const CHUNK: usize = 1024;

/// Below this mean, a count is found by adding up probabilities. Hörmann's hats need it.
const SEARCH_BELOW: f64 = 10.0;

/// The random numbers of one element.
struct Source(Stream);

impl Source {
    /// Uniform in `(0, 1]`.
    fn uniform(&mut self) -> f64 {
        1.0 - unit_f64(self.0.draw(1)(0))
    }

    /// Standard normal, by Marsaglia's polar method.
    fn normal(&mut self) -> f64 {
        loop {
            let x = 2.0 * self.uniform() - 1.0;
            let y = 2.0 * self.uniform() - 1.0;
            let square = x * x + y * y;
            if square > 0.0 && square < 1.0 {
                return x * (-2.0 * log(square) / square).sqrt();
            }
        }
    }

    /// The logarithm of a standard gamma draw, after Marsaglia and Tsang (2000).
    fn log_gamma(&mut self, concentration: f64) -> f64 {
        if concentration < 1.0 {
            let shrinkage = (log(self.uniform()) / concentration).max(f64::MIN);
            return self.log_gamma(concentration + 1.0) + shrinkage;
        }
        let centre = concentration - 1.0 / 3.0;
        let spread = 1.0 / (3.0 * centre.sqrt());
        loop {
            let z = self.normal();
            let step = spread * z;
            if step <= -1.0 {
                continue;
            }
            // The proposal is `centre * (1 + growth)`.
            let growth = step * (3.0 + step * (3.0 + step));
            let chance = self.uniform();
            let is_in_squeeze = chance < 1.0 - 0.0331 * (z * z) * (z * z);
            if is_in_squeeze || log(chance) < z * z / 2.0 + centre * (3.0 * log1p(step) - growth) {
                let root = 1.0 + step;
                return log(centre * (root * root * root));
            }
        }
    }

    /// Inverts a distribution on the whole numbers, from the probability of 0 and the `ratio` of
    /// each later one to the one before.
    fn search(&mut self, first: f64, ratio: impl Fn(f64) -> f64) -> f64 {
        loop {
            let mut left = self.uniform();
            let mut probability = first;
            let mut count = 0.0;
            // Rounding can leave the sum short of 1, and then the draw is repeated.
            while probability > f64::EPSILON * f64::EPSILON {
                if left <= probability {
                    return count;
                }
                left -= probability;
                count += 1.0;
                probability *= ratio(count);
            }
        }
    }

    /// A count up to `most` by transformed rejection, given the logarithm of each one's probability.
    fn under(&mut self, hat: Hat, most: f64, log_mass: impl Fn(f64) -> f64) -> f64 {
        loop {
            let offset = self.uniform() - 0.5;
            let chance = self.uniform();
            let margin = 0.5 - offset.abs();
            let count = ((2.0 * hat.a / margin + hat.b) * offset + hat.centre).floor();
            if !(0.0..=most).contains(&count) {
                continue;
            }
            let is_in_squeeze = margin >= 0.07 && chance <= hat.squeeze;
            let height = hat.height / (hat.a / (margin * margin) + hat.b);
            if is_in_squeeze || log(chance * height) <= log_mass(count) {
                return count;
            }
        }
    }

    /// Hörmann's PTRS (1993).
    fn poisson(&mut self, rate: f64) -> f64 {
        if rate < SEARCH_BELOW {
            return self.search(exp(-rate), |count| rate / count);
        }
        let b = 0.931 + 2.53 * rate.sqrt();
        let hat = Hat {
            a: 0.02483 * b - 0.059,
            b,
            centre: rate + 0.43,
            squeeze: 0.9277 - 3.6224 / (b - 2.0),
            height: 1.1239 + 1.1328 / (b - 3.4),
        };
        self.under(hat, f64::MAX, |count| log_poisson_mass(count, rate))
    }

    /// Hörmann's BTRS (1993), for `p <= 1 / 2`.
    fn binomial(&mut self, trials: f64, p: f64) -> f64 {
        let mean = trials * p;
        if mean < SEARCH_BELOW {
            let odds = p / (1.0 - p);
            let ratio = |count| odds * (trials - count + 1.0) / count;
            return self.search(exp(trials * log1p(-p)), ratio);
        }
        let deviation = (mean * (1.0 - p)).sqrt();
        let b = 1.15 + 2.53 * deviation;
        let hat = Hat {
            a: 0.0248 * b + 0.01 * p - 0.0873,
            b,
            centre: mean + 0.5,
            squeeze: 0.92 - 4.2 / b,
            height: (2.83 + 5.1 / b) * deviation,
        };
        // A binomial count is one of two Poisson counts whose sum is given.
        let log_weight =
            |count| log_poisson_mass(count, mean) + log_poisson_mass(trials - count, trials - mean);
        self.under(hat, trials, |count| log_weight(count) - log_weight((mean + p).floor()))
    }
}

/// Proposes `(2a / (1 / 2 - |u|) + b) u + centre` for a uniform `u` around 0.
struct Hat {
    a: f64,
    b: f64,
    centre: f64,
    /// The share of the hat that lies under the distribution, away from the tails.
    squeeze: f64,
    /// What the proposals' density is multiplied by, to lie above the probabilities.
    height: f64,
}

/// `ln(rate^count e^-rate / count!)` in the form of Loader (2000), whose terms stay small.
fn log_poisson_mass(count: f64, rate: f64) -> f64 {
    const STIRLING_FROM: f64 = 32.0;
    if count < STIRLING_FROM {
        return count * log(rate) - rate - libm::lgamma(count + 1.0);
    }
    let square = count * count;
    let stirling = (1.0 / 12.0 - (1.0 / 360.0 - 1.0 / (1260.0 * square)) / square) / count;
    let deviance = count * log1p((count - rate) / rate) - (count - rate);
    -(deviance + stirling + log(TAU * count) / 2.0)
}

impl Stream {
    /// A row-major array of `dtype` with one draw for each element of the parameters, which have one
    /// shape.
    fn draw_each<const N: usize>(
        &mut self,
        parameters: [&Array; N],
        dtype: DType,
        draw: impl Fn(&mut Source, [f64; N]) -> Result<f64> + Sync,
    ) -> Result<Array> {
        let dims = parameters[0].dims();
        assert!(parameters.iter().all(|parameter| shape::same(parameter.dims(), dims)));
        let dense = parameters.iter().map(|parameter| copy::contiguous(parameter, DType::F64));
        let dense = dense.collect::<Result<Vec<_>>>()?;
        let values: [&[f64]; N] =
            std::array::from_fn(|i| dense[i].as_slice().expect("it is dense"));
        let seed = self.draw(parameters[0].numel());
        build(dtype, Layout::contiguous(dims)?, CHUNK, &|start, out: &mut [f64]| {
            for (i, out) in (start..).zip(out) {
                let mut source = Source(Stream { seed: seed(i), drawn: 0 });
                *out = draw(&mut source, values.map(|values| values[i]))?;
            }
            Ok(())
        })
    }

    /// The logarithms of standard gamma draws, as `f64`. The draws themselves often underflow for a
    /// small concentration.
    pub fn log_gamma(&mut self, concentrations: &Array) -> Result<Array> {
        self.draw_each([concentrations], DType::F64, |source, [concentration]| {
            let is_valid = concentration > 0.0 && concentration.is_finite();
            ensure!(is_valid, Value, "a concentration must be above 0, but got {concentration}");
            Ok(source.log_gamma(concentration))
        })
    }

    /// Poisson counts, in the dtype of their `rates`.
    pub fn poisson(&mut self, rates: &Array) -> Result<Array> {
        self.draw_each([rates], rates.dtype(), |source, [rate]| {
            let is_valid = rate >= 0.0 && rate.is_finite();
            ensure!(is_valid, Value, "a rate must be finite and not negative, but got {rate}");
            Ok(source.poisson(rate))
        })
    }

    /// Binomial counts, as `f64`, for probabilities up to ½. The two arrays have one shape.
    pub fn binomial(&mut self, trials: &Array, probabilities: &Array) -> Result<Array> {
        self.draw_each([trials, probabilities], DType::F64, |source, [trials, p]| {
            let is_valid = trials >= 0.0 && trials.fract() == 0.0 && (0.0..=0.5).contains(&p);
            ensure!(is_valid, Value, "cannot draw {trials} trials of probability {p}");
            Ok(source.binomial(trials, p))
        })
    }
}

/// How the logarithm of a gamma draw `x` moves with the concentration, while its quantile stays.
/// With `F` for the distribution function, that is `-(dF / dα) / (x dF / dx)`.
#[inline(never)]
fn log_gamma_slope(concentration: f64, log_draw: f64) -> f64 {
    // The expansion is right to six digits from here on, where the series takes sixty terms.
    const EXPANSION_FROM: f64 = 32.0;
    if concentration >= EXPANSION_FROM {
        // This solves `x g' + (α - x) g + ln x = digamma(α)` in powers of `1 / α`.
        let s = log_draw - concentration.ln();
        let leading = if s == 0.0 { 1.0 } else { s / s.exp_m1() };
        let first = 1.0 / 6.0 - s * s * (1.0 / 180.0 - s * s / 5040.0);
        let second = 1.0 / 60.0 + s * (1.0 / 120.0 - s / 504.0);
        let third = -1.0 / 105.0;
        let inverse = 1.0 / concentration;
        return leading
            * inverse
            * (1.0 + inverse * (first + inverse * (second + inverse * third)));
    }
    // The power series of the incomplete gamma function, differentiated term by term.
    let draw = log_draw.exp();
    let mut shifted = concentration + 1.0;
    let mut gap = digamma_positive(Portable, shifted) - log_draw;
    let mut term: f64 = 1.0;
    let mut sum = gap;
    while term > 1e-10 && term.is_finite() {
        let inverse = 1.0 / shifted;
        term *= draw * inverse;
        gap += inverse;
        sum += term * gap;
        shifted += 1.0;
    }
    sum / concentration
}

/// The derivatives of draws of [`Stream::log_gamma`] by their concentrations, to six digits: the
/// implicit reparameterisation of Figurnov, Mohamed and Mnih (2018).
pub fn log_gamma_slopes(concentrations: Input, draws: Input) -> Result<Array> {
    let map = Map::new([concentrations, draws], DType::F64).costly();
    map!(map, |concentration: f64, draw: f64| log_gamma_slope(concentration, draw))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at_every_level, at_every_thread_count, values};

    #[test]
    fn draws_depend_on_neither_the_level_nor_the_threads() {
        let sizes = copy::from_fn(5000, DType::F64, |i| (i % 90 + 1) as f64).unwrap();
        let chances = copy::from_fn(5000, DType::F64, |i| (i + 1) as f64 / 1e4).unwrap();
        let draws = || {
            let mut stream = Stream { seed: 5, drawn: 0 };
            [stream.log_gamma(&chances), stream.poisson(&sizes), stream.binomial(&sizes, &chances)]
                .map(|array| values::<f64>(&array.unwrap()))
        };
        let expected = draws();
        at_every_level(|| assert!(draws() == expected));
        at_every_thread_count(draws);
    }

    #[test]
    fn slopes_are_those_of_the_quantiles() {
        // The concentration, the logarithm of a draw, and mpmath's slope.
        let rows: [[f64; 3]; 8] = [
            [0.0001, -9000.0, 89994229.5],
            [0.0001, 1.0, 2839.34962],
            [0.7, -0.5, 1.90628685],
            [3.0, 3.0, 0.117089693],
            [31.0, 4.2, 0.0215788332],
            [32.0, 2.5, 0.0489779593],
            [32.0, 4.2, 0.0212774384],
            [1000.0, 6.9, 0.00100404998],
        ];
        for [concentration, log_draw, expected] in rows {
            let got = log_gamma_slope(concentration, log_draw);
            assert!((got / expected - 1.0).abs() < 1e-6, "{got} at {concentration}, {log_draw}");
        }
    }
}
