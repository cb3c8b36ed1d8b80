//! Each sampler against its distribution, by tests of fit that reject a neighbouring distribution.

use railgrad::autograd::grad;
use railgrad::distributions::*;
use railgrad::{DType, Tensor, manual_seed};

const DRAWS: usize = 40_000;

fn double(x: f64) -> Tensor {
    Tensor::full_with([], x, DType::F64)
}

/// The Kolmogorov-Smirnov test at a level of about 0.001, of values that should be uniform.
fn is_uniform(levels: &Tensor) -> bool {
    let sorted = levels.to_dtype(DType::F64).sort().0;
    let count = sorted.numel() as f64;
    let ideal = (Tensor::arange_with(0, sorted.numel(), 1, DType::F64) + 0.5) / count;
    (sorted - ideal).abs().max().item::<f64>() * count.sqrt() < 1.95
}

/// The distribution function at each draw, up to the mass outside of them, from `log_prob` by the
/// midpoint rule between the sorted draws.
fn levels(distribution: &impl Distribution, draws: &Tensor) -> Tensor {
    let sorted = draws.to_dtype(DType::F64).sort().0;
    let [left, right] = [0, 1].map(|start| sorted.narrow(0, start, sorted.numel() - 1));
    (distribution.log_prob(left.lerp(&right, 0.5)).exp() * (right - left)).cumsum(0)
}

/// Pearson's test at a level of about 0.001, of whole numbers against their `log_prob`. Neighbours
/// are pooled until they expect a hundredth of the draws.
fn has_the_masses(distribution: &impl Distribution, draws: &Tensor) -> bool {
    let least = draws.min().item::<i64>();
    let counts = (draws.to_dtype(DType::I64) - least).bincount(0).to_vec::<f64>();
    let values = Tensor::arange_with(0, counts.len(), 1, DType::F64) + least;
    let masses = distribution.log_prob(values).exp().to_vec::<f64>();
    let total = draws.numel() as f64;
    let mut pools = vec![[0.0; 2]];
    for (count, mass) in counts.into_iter().zip(masses) {
        if pools.last().unwrap()[1] >= total / 100.0 {
            pools.push([0.0; 2]);
        }
        let [seen, expected] = pools.last_mut().unwrap();
        *seen += count;
        *expected += mass * total;
    }
    let term = |[seen, expected]: &[f64; 2]| (seen - expected).powi(2) / expected.max(5.0);
    let freedom = pools.len() as f64 - 1.0;
    pools.iter().map(term).sum::<f64>() < freedom + 4.4 * freedom.sqrt() + 7.0
}

/// The draws of `family(right)` fit it, and those of `family(wrong)` do not.
#[track_caller]
fn assert_fits<D: Distribution>(
    family: impl Fn(f64) -> D,
    test: impl Fn(&D, &Tensor) -> bool,
    [right, wrong]: [f64; 2],
) {
    manual_seed(7);
    assert!(test(&family(right), &family(right).sample([DRAWS])), "{right} does not fit");
    assert!(!test(&family(right), &family(wrong).sample([DRAWS])), "{wrong} fits {right}");
}

fn has_the_density(distribution: &impl Distribution, draws: &Tensor) -> bool {
    is_uniform(&levels(distribution, draws))
}

#[test]
fn draws_follow_their_distribution_functions() {
    let scales = [2.0, 2.2];
    assert_fits(|scale| Normal::new(1.0, scale), |p, x| is_uniform(&p.cdf(x)), scales);
    assert_fits(|scale| LogNormal::new(1.0, scale), |p, x| is_uniform(&p.cdf(x)), scales);
    assert_fits(|scale| Laplace::new(1.0, scale), |p, x| is_uniform(&p.cdf(x)), scales);
    assert_fits(Exponential::new, |p, x| is_uniform(&p.cdf(x)), scales);
    assert_fits(|high| Uniform::new(-1.0, high), |p, x| is_uniform(&p.cdf(x)), [2.0, 1.9]);
}

#[test]
fn gamma_draws_and_their_relatives_follow_their_densities() {
    for shapes in [[0.3, 0.32], [1.0, 1.05], [4.5, 4.6], [1e9, 1e9 + 2e3]] {
        assert_fits(|shape| Gamma::new(double(shape), 3.0), has_the_density, shapes);
    }
    for (shapes, other) in [([0.5, 0.55], 0.5), ([2.0, 2.1], 7.0), ([1e6, 1.0001e6], 2e6)] {
        assert_fits(|shape| Beta::new(double(shape), other), has_the_density, shapes);
    }
    for dfs in [[1.0, 1.2], [4.0, 6.0], [1e12, 8.0]] {
        assert_fits(|df| StudentT::new(double(df), 1.0, 2.0), has_the_density, dfs);
    }
    let first = |_: &Dirichlet, x: &Tensor| has_the_density(&Beta::new(0.6, 5.0), &x.select(1, 0));
    assert_fits(
        |weight| Dirichlet::new(&Tensor::from([weight as f32, 2.0, 3.0])),
        first,
        [0.6, 0.65],
    );
}

#[test]
fn counts_follow_their_probabilities() {
    for rates in [[0.05, 0.06], [3.0, 3.1], [10.0, 10.2], [70.0, 70.5], [1e9, 1e9 + 3e3]] {
        assert_fits(|rate| Poisson::new(double(rate)), has_the_masses, rates);
    }
    let rows = [
        (12.0, [0.3, 0.31]),
        (20.0, [0.5, 0.49]),
        (400.0, [0.9, 0.901]),
        (1e9, [4e-9, 4.1e-9]),
        (1e9, [0.4, 0.400_002]),
    ];
    for (trials, probs) in rows {
        assert_fits(|p| Binomial::from_probs(trials, double(p)), has_the_masses, probs);
    }
    assert_fits(|logit| Binomial::from_logits(1e9, double(logit)), has_the_masses, [20.0, 20.05]);
    assert_fits(Bernoulli::from_logits, has_the_masses, [1.0, 1.1]);
    let classes =
        |weight: f64| Categorical::from_probs(&Tensor::from([weight as f32, 0.0, 2.0, 3.0]));
    assert_fits(classes, has_the_masses, [1.0, 1.1]);
}

#[test]
fn tiny_concentrations_give_draws_inside_the_support() {
    manual_seed(3);
    let is_finite = |x: Tensor| x.isfinite().all().item::<bool>();
    let tiny = Tensor::from([1e-4, 3e-4]).with_requires_grad();
    let gamma = Gamma::new(&tiny, 1.0);
    let beta = Beta::new(tiny.select(0, 0), tiny.select(0, 1));
    let dirichlet = Dirichlet::new(&tiny);
    let student = StudentT::new(&tiny, 0.0, 1.0);
    let draws = [gamma.rsample([DRAWS]), beta.rsample([DRAWS]), dirichlet.rsample([DRAWS])];
    assert!(is_finite(gamma.log_prob(&draws[0])) && is_finite(beta.log_prob(&draws[1])));
    assert!(is_finite(dirichlet.log_prob(&draws[2])) && is_finite(student.sample([DRAWS])));
    // Nearly every draw is at a corner, each in proportion to its weight.
    for shares in [draws[1].clone(), draws[2].select(1, 0)] {
        assert!((shares.mean().value() - 0.25).abs() < 0.01);
    }
    assert!(draws.iter().all(|draws| is_finite(grad(&draws.sum(), &[&tiny]).remove(0))));
}

#[test]
fn the_largest_parameters_take_no_longer() {
    let huge = double(1e300);
    let near = |draws: Tensor, mean: f64| (draws / mean - 1).abs().max().item::<f64>() < 1e-12;
    assert!(near(Poisson::new(&huge).sample([100]), 1e300));
    assert!(near(Gamma::new(&huge, 1.0).sample([100]), 1e300));
    assert!(near(Binomial::from_probs(&huge, 0.3).sample([100]), 3e299));
}

/// The mean square of the draws has the gradient that the exact one has.
#[track_caller]
fn assert_unbiased<D: Reparameterized>(at: f64, family: impl Fn(&Tensor) -> D) {
    manual_seed(5);
    let parameter = double(at).with_requires_grad();
    let copies = double(at).expand([DRAWS]).contiguous().with_requires_grad();
    let slopes = grad(&family(&copies).rsample([]).square().sum(), &[&copies]).remove(0);
    let exact = family(&parameter).variance() + family(&parameter).mean().square();
    let exact = grad(&exact.sum(), &[&parameter]).remove(0).item::<f64>();
    let error = slopes.std().item::<f64>() / (DRAWS as f64).sqrt();
    let got = slopes.mean().item::<f64>();
    assert!((got - exact).abs() < 4.0 * error && error < 0.1 * exact.abs(), "{got}, not {exact}");
}

#[test]
fn implicit_gradients_are_unbiased() {
    for at in [0.2, 3.0, 50.0] {
        assert_unbiased(at, |shape| Gamma::new(shape, 2.0));
        assert_unbiased(at, |shape| Beta::new(shape, 2.0));
    }
    assert_unbiased(9.0, |df| StudentT::new(df, 0.0, 1.0));
    assert_unbiased(4.0, |x| Dirichlet::new(&Tensor::stack(&[x.clone(), x.ones_like()], -1)));
}

#[cfg(feature = "linalg")]
#[test]
fn a_projection_of_multivariate_normal_draws_is_normal() {
    let family = |shared: f64| {
        let covariance = Tensor::from([[2.0, shared as f32], [shared as f32, 1.0]]);
        MultivariateNormal::from_covariance(&Tensor::from([1.0, 2.0]), &covariance)
    };
    let sum = Normal::new(3.0, 2.0);
    assert_fits(family, |_, x| is_uniform(&sum.cdf(x.sum_dims(1, false))), [0.5, 0.9]);
}
