//! Further norms, activations and layers.

use crate::case::Arguments;
use railgrad::Tensor;
use railgrad::nn::{InstanceNormOptions, LocalResponseOptions, PairwiseDistanceOptions};

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let x = || a.tensor("input");
    Some(vec![match op {
        "instance_norm" => return Some(instance_norm(a)),
        "local_response_norm" => {
            let options = LocalResponseOptions::new().alpha(a.float("alpha")).beta(a.float("beta"));
            x().local_response_norm_with(a.size("size"), options.k(a.float("k")))
        }
        "prelu" => x().prelu(a.tensor("weight")),
        "celu" => x().celu(a.float("alpha")),
        "relu6" => x().relu6(),
        "hardtanh" => x().hardtanh(a.float("min_val"), a.float("max_val")),
        "softsign" => x().softsign(),
        "tanhshrink" => x().tanhshrink(),
        "softshrink" => x().softshrink(a.float("lambd")),
        "hardshrink" => x().hardshrink(a.float("lambd")),
        "threshold" => x().threshold(a.float("threshold"), a.float("value")),
        "bilinear" => {
            let bias = a.optional("bias", Arguments::tensor);
            a.tensor("input1").bilinear(a.tensor("input2"), a.tensor("weight"), bias)
        }
        "pairwise_distance" => {
            let options = PairwiseDistanceOptions::new().p(a.float("p")).eps(a.float("eps"));
            a.tensor("x1")
                .pairwise_distance_with(a.tensor("x2"), options.keepdim(a.flag("keepdim")))
        }
        _ => return None,
    }])
}

fn instance_norm(a: &Arguments) -> Vec<Tensor> {
    let given = |name| a.optional(name, Arguments::tensor);
    let mut options = InstanceNormOptions::new()
        .use_input_stats(a.flag("use_input_stats"))
        .momentum(a.float("momentum"))
        .eps(a.float("eps"));
    options = given("weight").into_iter().fold(options, InstanceNormOptions::weight);
    options = given("bias").into_iter().fold(options, InstanceNormOptions::bias);
    if let Some(mean) = given("running_mean") {
        options = options.running(mean, a.tensor("running_var"));
    }
    let (output, running) = a.tensor("input").instance_norm_with(options);
    [output].into_iter().chain(running.into_iter().flat_map(<[_; 2]>::from)).collect()
}
