//! Log-probabilities, entropies and KL divergences.

use crate::case::Arguments;
use railgrad::Tensor;
use railgrad::distributions::*;

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let result = match op.strip_prefix("kl_") {
        Some(family) => divergence(family, a)?,
        None => match op.strip_suffix("_log_prob") {
            Some(family) => measure(family, a, Some(a.tensor("value")))?,
            None => measure(op.strip_suffix("_entropy")?, a, None)?,
        },
    };
    Some(vec![result])
}

/// The `log_prob` of `value`, or else the entropy.
fn measure(family: &str, a: &Arguments, value: Option<&Tensor>) -> Option<Tensor> {
    fn of(distribution: impl Distribution, value: Option<&Tensor>) -> Tensor {
        value.map_or_else(|| distribution.entropy(), |value| distribution.log_prob(value))
    }
    let t = |name| a.tensor(name);
    Some(match family {
        "normal" => of(Normal::new(t("loc"), t("scale")), value),
        "log_normal" => of(LogNormal::new(t("loc"), t("scale")), value),
        "uniform" => of(Uniform::new(t("low"), t("high")), value),
        "bernoulli" => of(Bernoulli::from_logits(t("logits")), value),
        "beta" => of(Beta::new(t("concentration1"), t("concentration0")), value),
        "gamma" => of(Gamma::new(t("concentration"), t("rate")), value),
        "exponential" => of(Exponential::new(t("rate")), value),
        "laplace" => of(Laplace::new(t("loc"), t("scale")), value),
        "student_t" => of(StudentT::new(t("df"), t("loc"), t("scale")), value),
        "poisson" => of(Poisson::new(t("rate")), value),
        "binomial" => of(Binomial::from_logits(t("total_count"), t("logits")), value),
        "dirichlet" => of(Dirichlet::new(t("concentration")), value),
        "categorical" => of(Categorical::from_logits(t("logits")), value),
        _ => return None,
    })
}

fn divergence(family: &str, a: &Arguments) -> Option<Tensor> {
    fn of<D: KlDivergence>(side: impl Fn(&str) -> D) -> Tensor {
        kl_divergence(&side("p"), &side("q"))
    }
    let t = |side: &str, name: &str| a.tensor(&format!("{side}_{name}"));
    Some(match family {
        "normal" => of(|side| Normal::new(t(side, "loc"), t(side, "scale"))),
        "bernoulli" => of(|side| Bernoulli::from_logits(t(side, "logits"))),
        "beta" => of(|side| Beta::new(t(side, "concentration1"), t(side, "concentration0"))),
        "gamma" => of(|side| Gamma::new(t(side, "concentration"), t(side, "rate"))),
        "dirichlet" => of(|side| Dirichlet::new(t(side, "concentration"))),
        "categorical" => of(|side| Categorical::from_logits(t(side, "logits"))),
        _ => return None,
    })
}
