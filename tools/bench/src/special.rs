//! Special functions and distributions.

use crate::operations::{K, M};
use crate::{Workload, call, rand, with_backward};
use railgrad::distributions::*;
use railgrad::{Tensor, special};

pub const WORKLOADS: &[Workload] = &[
    ("special/lgamma_1m", || call(positive([M]), Tensor::lgamma)),
    ("special/lgamma_1m+backward", || with_backward([positive([M])], |[x]| x.lgamma())),
    ("special/digamma_1m", || call(10.0 * rand([M]), Tensor::digamma)),
    ("special/polygamma_64k", || call(positive([64 * K]), |x| x.polygamma(2))),
    ("special/erfc_1m", || call(4.0 * rand([M]), Tensor::erfc)),
    ("special/erfinv_1m", || call(rand([M]), Tensor::erfinv)),
    ("special/logit_1m", || call(Tensor::rand([M]), Tensor::logit)),
    ("special/log_ndtr_1m+backward", || {
        with_backward([4.0 * rand([M])], |[x]| special::log_ndtr(x))
    }),
    ("special/i0_1m", || call(positive([M]), Tensor::i0)),
    ("special/xlogy_1m", || call([rand([M]), positive([M])], |[x, y]| x.xlogy(y))),
    ("distributions/normal_step", || {
        call([rand([8, 6]), positive([6])], |[loc, scale]| {
            let policy = Normal::new(loc, scale);
            policy.log_prob(policy.sample([]))
        })
    }),
    ("distributions/normal_log_prob+backward", || {
        let actions = rand([4 * K, 32]);
        with_backward([rand([4 * K, 32]), positive([32])], move |[loc, scale]| {
            Normal::new(loc, scale).log_prob(&actions)
        })
    }),
    ("distributions/categorical+backward", || {
        let actions = Tensor::randint(0, 18, [4 * K]);
        with_backward([rand([4 * K, 18])], move |[logits]| {
            let policy = Categorical::from_logits(logits);
            policy.log_prob(&actions) + policy.entropy()
        })
    }),
    ("distributions/beta_log_prob+backward", || {
        let values = Tensor::uniform(0.01, 0.99, [64 * K]);
        with_backward([[64 * K]; 2].map(positive), move |[a, b]| Beta::new(a, b).log_prob(&values))
    }),
    ("distributions/gamma_rsample+backward", || {
        with_backward([positive([64 * K])], |[shape]| Gamma::new(shape, 1.0).rsample([]))
    }),
    ("distributions/poisson_sample", || call(3.0 * positive([64 * K]), Tensor::poisson)),
];

/// Uniform in `[0.1, 20.1)`.
fn positive<const RANK: usize>(dims: [usize; RANK]) -> Tensor {
    Tensor::rand(dims) * 20.0 + 0.1
}
