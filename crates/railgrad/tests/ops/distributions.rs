//! The methods of the distributions, as functions of their parameters.

use crate::harness::{between, normal, table};
use railgrad::distributions::*;
use railgrad::{DType, Generator, Tensor};

fn positive<const RANK: usize>(dims: [usize; RANK]) -> Tensor {
    between(0.5, 3.0, dims)
}

fn chance<const RANK: usize>(dims: [usize; RANK]) -> Tensor {
    between(0.1, 0.9, dims)
}

/// All that a distribution computes, each with a weight of its own.
fn measures(distribution: &impl Distribution, value: &Tensor) -> Tensor {
    let moments = distribution.mean() * 0.3 + distribution.variance() * 0.2;
    distribution.log_prob(value) + distribution.entropy() * 0.7 + moments
}

fn seeded(draw: impl FnOnce() -> Tensor) -> Tensor {
    Generator::new(1).run(draw)
}

fn draws(distribution: &impl Reparameterized) -> Tensor {
    seeded(|| distribution.rsample([]))
}

table! {
    normal_family: [normal([2, 3]), positive([3]), chance([2, 1])] => |[loc, scale, x]| {
        let p = Normal::new(loc, scale);
        measures(&p, x) + p.cdf(x) + p.icdf(x) + kl_divergence(&p, &Normal::new(x, 2.0))
    };
    log_normal: [chance([2, 3]), chance([3]), chance([2, 1])] => |[loc, scale, x]| {
        let p = LogNormal::new(loc, scale);
        measures(&p, x) + p.cdf(x) + p.icdf(x) + kl_divergence(&p, &LogNormal::new(x, 2.0))
    };
    uniform: [-positive([2, 3]), positive([3]) + 1, chance([2, 1])] => |[low, high, x]| {
        let p = Uniform::new(low, high);
        measures(&p, x) + p.cdf(x) + p.icdf(x) + kl_divergence(&p, &Uniform::new(-9, high * 2))
    };
    exponential: [positive([3]), chance([2, 1])] => |[rate, x]| {
        let p = Exponential::new(rate);
        measures(&p, x) + p.cdf(x) + p.icdf(x) + kl_divergence(&p, &Exponential::new(x)) + draws(&p)
    };
    laplace: [normal([2, 3]), positive([3]), chance([2, 1])] => |[loc, scale, x]| {
        let p = Laplace::new(loc, scale);
        measures(&p, x) + p.cdf(x) + p.icdf(x) + kl_divergence(&p, &Laplace::new(x, 2.0)) + draws(&p)
    };
    gamma: [positive([2, 3]), positive([3]), chance([2, 1])] => |[shape, rate, x]| {
        let p = Gamma::new(shape, rate);
        measures(&p, x) + kl_divergence(&p, &Gamma::new(x, shape)) + draws(&Gamma::new(2.0, rate))
    };
    beta: [positive([2, 3]), positive([3]), chance([2, 1])] => |[a, b, x]| {
        measures(&Beta::new(a, b), x) + kl_divergence(&Beta::new(a, b), &Beta::new(x, a))
    };
    student_t: [positive([2, 3]) + 2, positive([3]), normal([2, 1])] => |[df, scale, x]| {
        measures(&StudentT::new(df, x * 0.5, scale), x)
    };
    dirichlet: [positive([3]), positive([3])] => |[weights, x]| {
        let p = Dirichlet::new(weights);
        measures(&p, &x.softmax(-1)) + kl_divergence(&p, &Dirichlet::new(x))
    };
    bernoulli: [chance([3]), normal([3])] => |[probs, logits]| {
        let [p, q] = [Bernoulli::from_probs(probs), Bernoulli::from_logits(logits)];
        let value = Tensor::from([[0], [1]]);
        measures(&p, &value) + measures(&q, &value) * 2 + kl_divergence(&p, &q) + p.logits()
    };
    binomial: [chance([2]), normal([2])] => |[probs, logits]| {
        let [p, q] = [Binomial::from_probs(5, probs), Binomial::from_logits(5, logits)];
        measures(&p, &Tensor::from([[0], [3]])) + q.log_prob(2) + kl_divergence(&p, &q)
    };
    poisson: [chance([2]), positive([2])] => |[rate, other]| {
        let p = Poisson::new(rate);
        p.log_prob(Tensor::from([[0], [3]])) + kl_divergence(&p, &Poisson::new(other))
    };
    entropies_of_counts: [chance([2])] => |[x]| {
        Poisson::new(x * Tensor::from([1, 900])).entropy() + Binomial::from_probs(900, x).entropy()
    };
    categorical: [positive([2, 3]), normal([3])] => |[probs, logits]| {
        let [p, q] = [Categorical::from_probs(probs), Categorical::from_logits(logits)];
        p.log_prob(Tensor::from([[2], [0], [0]])) + q.log_prob(1) + p.entropy() + kl_divergence(&p, &q)
    };
    independent: [normal([2, 3]), positive([3])] => |[loc, scale]| {
        let p = Independent::new(Laplace::new(loc, scale), 1);
        let q = Independent::new(Laplace::new(scale, 1.0), 1);
        p.log_prob(scale) + p.entropy() + kl_divergence(&p, &q)
    };
    scaled_draws: [normal([2, 3]), positive([3])] => |[loc, scale]| {
        let [loc, scale] = [loc, scale].map(|x| x.to_dtype(DType::F64));
        let symmetric = draws(&Normal::new(&loc, &scale)) + draws(&StudentT::new(3, &loc, &scale));
        symmetric + draws(&LogNormal::new(&loc, 0.5)) + draws(&Uniform::new(-&scale, &scale * 2))
    };
}

table! {
    by check_values;
    poisson_counts: [positive([3, 4]) * 9] => |[rate]| seeded(|| rate.poisson());
    discrete_draws: [chance([3, 4])] => |[p]| seeded(|| {
        let classes = Categorical::from_probs(p).sample([]).unsqueeze(-1);
        Bernoulli::from_probs(p).sample([]) + Binomial::from_probs(70, p).sample([]) * 2 + classes
    });
}

#[cfg(feature = "linalg")]
table! {
    multivariate_normal: [normal([2, 3]), chance([3, 3]) + Tensor::eye(3)] => |[loc, root]| {
        let lower = root.tril(0);
        let p = MultivariateNormal::from_scale_tril(loc, &lower);
        let q = MultivariateNormal::from_covariance(&(loc * 0.5), &(p.covariance_matrix() * 2));
        let r = MultivariateNormal::from_precision(loc, &p.covariance_matrix());
        q.log_prob(loc) + r.entropy() + kl_divergence(&r, &q) * 0.01 + p.variance().sum()
    };
}
