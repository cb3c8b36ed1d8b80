//! Distributions: their values against definitions and PyTorch, their shapes, and what they refuse.

use crate::support::panic_of;
use railgrad::autograd::grad;
use railgrad::distributions::*;
use railgrad::{DType, Tensor};

const INF: f32 = f32::INFINITY;

fn double(x: f64) -> Tensor {
    Tensor::full_with([], x, DType::F64)
}

#[track_caller]
fn assert_near(got: Tensor, expected: Tensor, tolerance: f64) {
    let [got, expected] = [got, expected].map(|x| x.item::<f64>());
    assert!((got - expected).abs() <= tolerance * (1.0 + expected.abs()), "{got}, not {expected}");
}

/// Compares what `p` says of itself with sums over `values`, each of which stands for that `width`.
/// Gives the probabilities of those.
#[track_caller]
fn assert_sums(p: &impl Distribution, values: &Tensor, width: f64, tolerance: f64) -> Tensor {
    let logs = p.log_prob(values);
    let masses = logs.exp() * width;
    assert_near(masses.sum(), double(1.0), tolerance);
    assert_near(p.entropy(), -(logs * &masses).sum(), tolerance);
    assert_near(p.mean(), (values * &masses).sum(), tolerance);
    assert_near(p.variance(), ((values - p.mean()).square() * &masses).sum(), tolerance);
    masses
}

#[track_caller]
fn assert_pair<D: Distribution + KlDivergence>([p, q]: [D; 2], values: &Tensor, width: f64) {
    let tolerance = if width == 1.0 { 1e-10 } else { 1e-5 };
    let masses = assert_sums(&p, values, width, tolerance);
    let expected = ((p.log_prob(values) - q.log_prob(values)) * masses).sum();
    assert_near(kl_divergence(&p, &q), expected, tolerance);
}

fn midpoints(low: f64, high: f64) -> (Tensor, f64) {
    const STEPS: usize = 50_000;
    let width = (high - low) / STEPS as f64;
    ((Tensor::arange_with(0, STEPS, 1, DType::F64) + 0.5) * width + low, width)
}

#[test]
fn closed_forms_are_the_integrals_of_the_densities() {
    let pair = [double(1.5), double(2.5)];
    let pair = pair.each_ref();
    let (line, width) = midpoints(-60.0, 60.0);
    assert_pair(pair.map(|x| Normal::new(x, x)), &line, width);
    assert_pair(pair.map(|x| Laplace::new(x, x)), &line, width);
    for df in [9.0, 999.0, 1001.0, 1e15] {
        let _ = assert_sums(&StudentT::new(double(df), 1.0, 1.5), &line, width, 1e-5);
    }
    let (half_line, width) = midpoints(0.0, 40.0);
    assert_pair(pair.map(Exponential::new), &half_line, width);
    assert_pair(pair.map(|x| Gamma::new(x * 2, x)), &half_line, width);
    assert_pair(pair.map(|x| LogNormal::new(x / 4, x / 4)), &half_line, width);
    let (unit, width) = midpoints(0.0, 1.0);
    assert_pair(pair.map(|x| Beta::new(x * 2, x + 3)), &unit, width);
    assert_pair([0.0, -2.0].map(|low| Uniform::new(double(low), 1.0)), &unit, width);
}

#[test]
fn closed_forms_and_expansions_are_the_sums_over_the_counts() {
    let counts = |most: usize| Tensor::arange_with(0, most + 1, 1, DType::F64);
    for rate in [1e-3, 2.5, 63.9, 64.0, 300.0] {
        assert_pair([rate, 7.0].map(|rate| Poisson::new(double(rate))), &counts(600), 1.0);
    }
    for (trials, p) in
        [(0, 0.3), (1, 0.5), (9, 0.8), (255, 0.5), (256, 0.5), (900, 0.1), (900, 1e-9)]
    {
        let pair =
            [Binomial::from_probs(trials, double(p)), Binomial::from_logits(trials, double(0.4))];
        assert_pair(pair, &counts(trials), 1.0);
    }
    assert_pair(
        [Bernoulli::from_logits(double(2.0)), Bernoulli::from_probs(double(0.3))],
        &counts(1),
        1.0,
    );
}

#[test]
fn quantiles_invert_the_distribution_functions() {
    let p = Tensor::from([1e-6, 0.2, 0.5, 0.9]);
    let results = [
        Normal::new(0.0, 2.0).cdf(Normal::new(0.0, 2.0).icdf(&p)),
        LogNormal::new(1.0, 0.5).cdf(LogNormal::new(1.0, 0.5).icdf(&p)),
        Laplace::new(1.0, 2.0).cdf(Laplace::new(1.0, 2.0).icdf(&p)),
        Exponential::new(3.0).cdf(Exponential::new(3.0).icdf(&p)),
        Uniform::new(0.0, 3.0).cdf(Uniform::new(0.0, 3.0).icdf(&p)),
    ];
    assert!(results.iter().all(|result| (result / &p - 1).abs().max().value() < 2e-5));
}

#[test]
fn large_parameters_keep_their_digits_in_f32() {
    // Each is near the peak of a normal distribution of its variance.
    let peak = |variance: f64| double(-(std::f64::consts::TAU * variance).ln() / 2.0);
    assert_near(Poisson::new(1e9).log_prob(1e9), peak(1e9), 1e-5);
    assert_near(Gamma::new(1e8, 1.0).log_prob(1e8), peak(1e8), 1e-5);
    assert_near(Binomial::from_probs(1e9, 0.5).log_prob(5e8), peak(2.5e8), 1e-5);
    let sure = Binomial::from_probs(999_999_999, 1.0);
    assert_eq!(sure.log_prob(sure.sample([])).value(), 0.0);
}

#[test]
fn impossible_outcomes_are_exact_and_spoil_no_gradient() {
    let probs = Tensor::from([0.0, 0.25, 1.0]).with_requires_grad();
    let trials = Bernoulli::from_probs(&probs);
    let classes = Categorical::from_probs(&probs);
    assert_eq!(trials.log_prob(Tensor::from([1, 1, 1])).data(), [-INF, 0.25f32.ln(), 0.0]);
    assert_eq!(classes.log_prob(0).value(), -INF);
    assert_eq!(kl_divergence(&Categorical::from_logits(&probs), &classes).value(), INF);
    assert_eq!(Bernoulli::from_logits(INF).log_prob(Tensor::from([0, 1])).data(), [-INF, 0.0]);
    let possible = Tensor::from([0, 1, 1]);
    let counts = Binomial::from_probs(1, &probs);
    let results = [
        trials.log_prob(&possible) + trials.entropy() + kl_divergence(&trials, &trials),
        Categorical::from_probs(&probs).entropy() + Categorical::from_probs(&probs).log_prob(1),
        counts.log_prob(&possible) + counts.entropy(),
        Poisson::new(&probs).log_prob(&possible) + Poisson::new(&probs).entropy(),
    ];
    for result in results {
        let slopes = grad(&result.sum(), &[&probs]).remove(0);
        assert!((result + slopes).isfinite().all().item::<bool>());
    }
}

#[test]
fn results_have_the_shape_of_the_batch_and_the_dtype_of_the_parameters() {
    let kind = |x: Tensor| (x.dims().to_vec(), x.dtype());
    let scale = Tensor::ones_with([3], DType::BF16).with_requires_grad();
    let gamma = Gamma::new(Tensor::ones_with([2, 1], DType::BF16), &scale);
    assert_eq!(kind(gamma.sample([5])), (vec![5, 2, 3], DType::BF16));
    assert_eq!(kind(gamma.log_prob(Tensor::ones([4, 1, 1]))), (vec![4, 2, 3], DType::F32));
    assert!(gamma.rsample([]).requires_grad() && !gamma.sample([]).requires_grad());
    assert_eq!(kind(Normal::new(Tensor::zeros([2, 3]), 1).entropy()), (vec![2, 3], DType::F32));

    let dirichlet = Dirichlet::new(&Tensor::ones([2, 3]));
    assert_eq!(kind(dirichlet.log_prob(dirichlet.sample([0]))), (vec![0, 2], DType::F32));
    let sure = Categorical::from_probs(&Tensor::eye(3).reshape([3, 1, 3]));
    assert_eq!(kind(sure.sample([2, 0])), (vec![2, 0, 3, 1], DType::I64));
    assert_eq!(sure.sample([2]).to_vec::<i64>(), [0, 1, 2, 0, 1, 2]);
}

#[test]
fn what_is_outside_a_domain_is_refused_by_name() {
    let ones = Tensor::ones([2]);
    let rows = [
        (
            panic_of(|| Normal::new(0.0, -0.1)),
            "Normal: `scale` must be finite and above 0, but holds -0.1",
        ),
        (panic_of(|| LogNormal::new(f32::NAN, 1.0)), "LogNormal: `loc`"),
        (panic_of(|| Uniform::new(&ones, 1.0)), "Uniform: `high - low`"),
        (panic_of(|| Bernoulli::from_probs(1.5)), "Bernoulli: `probs`"),
        (panic_of(|| Beta::new(1.0, 0.0)), "Beta: `concentration0`"),
        (panic_of(|| StudentT::new(0.0, 0.0, 1.0)), "StudentT: `df`"),
        (panic_of(|| Binomial::from_logits(2.5, 0.0)), "Binomial: `total_count`"),
        (panic_of(|| Categorical::from_probs(&ones.zeros_like())), "Categorical: `probs.sum(-1)`"),
        (panic_of(|| Categorical::from_logits(&(&ones * -INF))), "Categorical: `logits.amax(-1)`"),
        (panic_of(|| Dirichlet::new(&Tensor::from(1.0))), "Dirichlet: `concentration` needs"),
        (panic_of(|| Independent::new(Poisson::new(&ones), 2)), "Independent"),
        (panic_of(|| Normal::new(0, 1).log_prob(f32::NAN)), "Normal::log_prob: `value`"),
        (panic_of(|| Normal::new(0, 1).icdf(1.5)), "Normal::icdf: `value`"),
        (panic_of(|| Normal::new(0, 1).sample([usize::MAX, 2])), "Normal::sample"),
        (panic_of(|| Uniform::new(0, 1).log_prob(2)), "Uniform::log_prob: `high - value`"),
        (panic_of(|| Poisson::new(1).log_prob(0.5)), "Poisson::log_prob: `value`"),
        (panic_of(|| Binomial::from_probs(3, 0.5).log_prob(4)), "Binomial::log_prob"),
        (
            panic_of(|| Dirichlet::new(&ones).log_prob(&ones)),
            "Dirichlet::log_prob: `value.sum(-1)`",
        ),
        (panic_of(|| Categorical::from_logits(&ones).log_prob(-1)), "Categorical::log_prob"),
        (panic_of(|| (-&ones).poisson()), "poisson: a rate"),
    ];
    for (message, start) in rows {
        assert!(message.starts_with(start), "{message}");
    }
}

#[cfg(feature = "linalg")]
#[test]
fn a_multivariate_normal_matches_its_definition_in_every_batch() {
    use railgrad::linalg::{det, inv};
    railgrad::manual_seed(2);
    let random = |dims: &[usize]| Tensor::randn_with(dims, DType::F64);
    let root = random(&[4, 1, 3, 3]);
    let covariance = root.matmul(&root.transpose(-2, -1)) + Tensor::eye(3);
    let precision = inv(&covariance).unwrap();
    let loc = random(&[2, 3]);
    let p = MultivariateNormal::from_covariance(&loc, &covariance);
    let x = random(&[5, 1, 1, 3]);
    let offset = (&x - &loc).unsqueeze(-1);
    let length = (precision.matmul(&offset) * offset).sum_dims([-2, -1], false);
    let expected = (length + det(&(&covariance * std::f64::consts::TAU)).unwrap().log()) * -0.5;
    p.log_prob(&x).assert_close(&expected);
    MultivariateNormal::from_precision(&loc, &precision).log_prob(&x).assert_close(&expected);
    MultivariateNormal::from_scale_tril(&loc, &p.scale_tril()).log_prob(&x).assert_close(&expected);

    let q = MultivariateNormal::from_scale_tril(&random(&[3]), &(Tensor::ones([3, 3]).tril(0) * 4));
    let draws = p.sample([10_000]);
    let logs = p.log_prob(&draws);
    let is_near = |a: Tensor, b: Tensor| (a / b - 1).abs().max().item::<f64>() < 0.03;
    assert!(is_near(-logs.mean_dims(0, false), p.entropy()));
    assert!(is_near((logs - q.log_prob(&draws)).mean_dims(0, false), kl_divergence(&p, &q)));

    let origin = Tensor::zeros([2]);
    for matrix in [[[1.0, 2.0], [2.0, 1.0]], [[1.0, 0.5], [0.0, 1.0]]].map(Tensor::from) {
        let message = panic_of(|| MultivariateNormal::from_covariance(&origin, &matrix));
        assert!(message.starts_with("MultivariateNormal: `covariance_matrix`"), "{message}");
        let message = panic_of(|| MultivariateNormal::from_scale_tril(&origin, &matrix));
        assert!(message.starts_with("MultivariateNormal: `scale_tril.triu(1)`"), "{message}");
    }
}
