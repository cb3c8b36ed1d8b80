//! Normalisations. Halves are computed in `f32` and doubles in `f64`, whatever `stash_type` says.

use super::Operator::{Many, One};
use super::window::along;
use super::{Table, root, widened};
use crate::failure::ensure;
use crate::run::{Call, axis};
use railgrad::nn::{BatchNormOptions, LocalResponseOptions, NormOptions};
use railgrad::{DType, Result, Tensor, VarOptions};

pub(super) const OPERATORS: Table = &[
    ("BatchNormalization", Many(batch)),
    ("GroupNormalization", One(group)),
    ("InstanceNormalization", One(instance)),
    ("LRN", One(local_response)),
    ("LayerNormalization", Many(|call| layer(call, Kind::Layer))),
    ("LpNormalization", One(unit_length)),
    ("MeanVarianceNormalization", One(mean_variance)),
    ("RMSNormalization", Many(|call| layer(call, Kind::Rms))),
    ("SimplifiedLayerNormalization", Many(|call| layer(call, Kind::Rms))),
    ("com.microsoft.EmbedLayerNormalization", Many(of_embeddings)),
    ("com.microsoft.SkipLayerNormalization", Many(|call| of_sum(call, Kind::Layer))),
    ("com.microsoft.SkipSimplifiedLayerNormalization", Many(|call| of_sum(call, Kind::Rms))),
];

fn epsilon(call: &Call) -> Result<f64> {
    call.node.get_or("epsilon", f64::from(1e-5_f32))
}

/// The population's variance and mean.
fn moments(x: &Tensor, dims: &[usize]) -> (Tensor, Tensor) {
    x.var_mean_with(dims, true, VarOptions::new().correction(0))
}

fn batch(call: &mut Call) -> Result<Vec<Tensor>> {
    let input = call.input(0)?;
    let x = match input.rank() {
        1 => input.unsqueeze(1),
        // Each position has statistics of its own.
        _ if !call.node.get_or("spatial", true)? => input.flatten_dims(1, -1),
        _ => input.clone(),
    };
    let weight = call.input(1)?.flatten();
    let bias = call.input(2)?.flatten();
    // The running statistics are initializers too, but no optimizer may move them.
    let running = [call.input(3)?, call.input(4)?].map(|given| given.detach().flatten());
    let eps = epsilon(call)?;
    let is_training = match call.opset() {
        ..14 => call.node.outputs.len() > 1,
        _ => call.node.get_or("training_mode", false)?,
    };
    if !is_training {
        let options = BatchNormOptions::new().weight(&weight).bias(&bias).eps(eps);
        let (y, _) = x.batch_norm_with(options.running(&running[0], &running[1]));
        return Ok(vec![y.reshape(input.shape())]);
    }
    let fit = [&weight, &bias, &running[0], &running[1]]
        .map(|given| x.dims().get(1) == Some(&given.numel()));
    ensure!(fit == [true; 4], Shape, "it needs weights and statistics for each channel");
    let wide = widened(&x);
    let (variance, mean) = moments(&wide, &Vec::from_iter((0..x.rank()).filter(|&dim| dim != 1)));
    let scale = (&variance + eps).rsqrt() * along(&weight, 1, x.rank());
    let y = (wide - &mean) * scale + along(&bias, 1, x.rank());
    let momentum = call.node.get_or("momentum", f64::from(0.9_f32))?;
    let own = [mean, variance].map(|moment| moment.detach().flatten());
    let moved = running
        .iter()
        .zip(&own)
        .map(|(old, own)| (widened(old) * momentum + own * (1.0 - momentum)).to_dtype(old.dtype()));
    let saved = own.iter().map(|moment| moment.to_dtype(x.dtype()));
    Ok([y.to_dtype(x.dtype()).reshape(input.shape())]
        .into_iter()
        .chain(moved)
        .chain(saved)
        .collect())
}

fn by_groups(call: &Call, groups: usize, [weight, bias]: [&Tensor; 2]) -> Result<Tensor> {
    let x = call.input(0)?;
    let options = NormOptions::new().weight(weight).bias(bias).eps(epsilon(call)?);
    Ok(if x.numel() == 0 { x.clone() } else { x.group_norm_with(groups, options) })
}

fn instance(call: &mut Call) -> Result<Tensor> {
    by_groups(call, call.input(0)?.dim_size(1), [call.input(1)?, call.input(2)?])
}

fn group(call: &mut Call) -> Result<Tensor> {
    let groups: usize = call.node.require("num_groups")?;
    let channels = call.input(0)?.dim_size(1);
    ensure!(groups > 0, Value, "it needs a group");
    // Before opset 21, a group has one weight and one bias.
    let for_channels = |given: &Tensor| match call.opset() {
        ..21 if given.dims() == [groups] => {
            given.unsqueeze(1).expand([groups, channels / groups]).flatten()
        }
        _ => given.clone(),
    };
    by_groups(call, groups, [call.input(1)?, call.input(2)?].map(for_channels).each_ref())
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Layer,
    Rms,
}

/// A norm over the dims from `first` on.
struct LayerNorm<'a> {
    kind: Kind,
    first: usize,
    eps: f64,
    weight: &'a Tensor,
    bias: Option<&'a Tensor>,
}

impl LayerNorm<'_> {
    fn apply(&self, x: &Tensor) -> Tensor {
        let dims = &x.dims()[self.first..];
        let standardize = |x: &Tensor, options: NormOptions| match self.kind {
            Kind::Layer => x.layer_norm_with(dims, options.eps(self.eps)),
            Kind::Rms => x.rms_norm_with(dims, options.eps(self.eps)),
        };
        if self.weight.dims() == dims && self.bias.is_none_or(|bias| bias.dims() == dims) {
            let options = NormOptions::new().weight(self.weight);
            return standardize(x, self.bias.into_iter().fold(options, NormOptions::bias));
        }
        let scaled = standardize(&widened(x), NormOptions::new()) * self.weight.expand(x.shape());
        self.bias.into_iter().fold(scaled, |y, bias| y + bias.expand(x.shape())).to_dtype(x.dtype())
    }

    /// What is taken off `x`, and what the rest is multiplied by.
    fn statistics(&self, x: &Tensor, dtype: DType) -> [Tensor; 2] {
        let dims = Vec::from_iter(self.first..x.rank());
        let (variance, mean) = moments(&widened(x), &dims);
        let [mean, square] = match self.kind {
            Kind::Layer => [mean, variance],
            Kind::Rms => [mean.zeros_like(), variance + mean.square()],
        };
        [mean, (square + self.eps).rsqrt()].map(|statistic| statistic.to_dtype(dtype))
    }
}

fn layer(call: &Call, kind: Kind) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let norm = LayerNorm {
        kind,
        first: axis(call.node.get_or("axis", -1)?, x.rank())?,
        eps: epsilon(call)?,
        weight: call.input(1)?,
        bias: call.optional(2),
    };
    let dtype = if kind == Kind::Rms { norm.weight.dtype() } else { x.dtype() };
    let mut outputs = vec![norm.apply(x).to_dtype(dtype)];
    if call.wants(1) || call.wants(2) {
        let statistics = norm.statistics(x, call.node.get_or("stash_type", DType::F32)?);
        outputs.extend(statistics.into_iter().skip(usize::from(kind == Kind::Rms)));
    }
    Ok(outputs)
}

/// The norm of ONNX Runtime's fused operators, over the last dim of `x`.
fn last_dim_norm<'a>(
    call: &'a Call,
    kind: Kind,
    x: &Tensor,
    weight: usize,
) -> Result<LayerNorm<'a>> {
    Ok(LayerNorm {
        kind,
        first: axis(-1, x.rank())?,
        eps: call.node.get_or("epsilon", 1e-12)?,
        weight: call.input(weight)?,
        bias: call.optional(weight + 1).filter(|_| kind == Kind::Layer),
    })
}

/// The norm of an input, a residual and a bias together, its statistics, and their sum.
fn of_sum(call: &mut Call, kind: Kind) -> Result<Vec<Tensor>> {
    let sum = call.take(0)? + call.input(1)?;
    let bias = call.optional(if kind == Kind::Layer { 4 } else { 3 });
    let sum = bias.into_iter().fold(sum, |sum, bias| sum + bias);
    let norm = last_dim_norm(call, kind, &sum, 2)?;
    let [mean, scale] = match call.wants(1) || call.wants(2) {
        true => norm.statistics(&sum, DType::F32),
        // They only hold the places before the sum.
        false => [sum.clone(), sum.clone()],
    };
    Ok(vec![norm.apply(&sum), mean, scale, sum])
}

/// The norm of BERT's embeddings, the length of each text, and the embeddings' sum.
fn of_embeddings(call: &mut Call) -> Result<Vec<Tensor>> {
    let ids = call.input(0)?;
    ensure!(ids.rank() == 2, Shape, "its ids must be [batch, tokens]");
    let of_positions = match call.optional(8) {
        Some(positions) => positions.embedding(call.input(3)?),
        None => call.input(3)?.try_narrow(0, 0, ids.dims()[1])?,
    };
    let mut sum = ids.embedding(call.input(2)?) + of_positions;
    if let Some(segments) = call.optional(1) {
        sum += segments.embedding(call.input(4)?);
    }
    let lengths = match call.optional(7) {
        Some(mask) => mask.eq(1).sum_dims(1, false).to_dtype(DType::I32),
        None => Tensor::zeros_with([ids.dims()[0]], DType::I32),
    };
    Ok(vec![last_dim_norm(call, Kind::Layer, &sum, 5)?.apply(&sum), lengths, sum])
}

fn unit_length(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let dim = axis(call.node.get_or("axis", -1)?, x.rank())?;
    let p: i64 = call.node.get_or("p", 2)?;
    ensure!(p == 1 || p == 2, Value, "`p` must be 1 or 2, but is {p}");
    let wide = widened(x);
    let length = wide.vector_norm_dims(p as f64, dim, true);
    Ok((wide / length.masked_fill(&length.eq(0), 1)).to_dtype(x.dtype()))
}

fn mean_variance(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let axes = call.node.get_or::<&[i64]>("axes", &[0, 2, 3])?;
    let dims = axes.iter().map(|&named| axis(named, x.rank())).collect::<Result<Vec<_>>>()?;
    let wide = widened(x);
    let (variance, mean) = moments(&wide, &dims);
    let epsilon: f64 = call.node.get_or("epsilon", 1e-9)?;
    Ok(((wide - mean) / (root(&variance, 0.5) + epsilon)).to_dtype(x.dtype()))
}

fn local_response(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let size: usize = call.node.require("size")?;
    ensure!(x.rank() > 2, Shape, "it needs a batch, channels and a spatial axis");
    let options = LocalResponseOptions::new()
        .alpha(call.node.get_or("alpha", 1e-4)?)
        .beta(call.node.get_or("beta", 0.75)?)
        .k(call.node.get_or("bias", 1.0)?);
    // An even window reaches further ahead, where the library's reaches further back.
    Ok(match size % 2 {
        0 => x.flip(1).local_response_norm_with(size, options).flip(1),
        _ => x.local_response_norm_with(size, options),
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::{Net, assert_near};
    use railgrad::Tensor;

    #[test]
    fn batch_norm_in_training_moves_its_statistics_towards_the_populations() {
        let mut net = Net::new();
        net.input("x", [[1.0], [5.0]]).weight("one", [1.0]).weight("zero", [0.0]);
        net.node("y, mean, var = BatchNormalization(x, one, zero, zero, one)");
        let outputs =
            net.with("training_mode", 1).with("momentum", 0.5).run(&["y", "mean", "var"]).unwrap();
        assert_near(&outputs["y"], &Tensor::from([[-1.0], [1.0]]));
        assert_eq!([outputs["mean"].value(), outputs["var"].value()], [1.5, 2.5]);
    }

    #[test]
    fn a_group_has_one_weight_before_opset_21() {
        let mut net = Net::new();
        net.input("x", [[1.0, 3.0, 9.0, 5.0]]).weight("w", [1.0, 2.0]);
        net.node("y = GroupNormalization(x, w, w)").with("num_groups", 2);
        assert!(net.refusal().contains("a weight of shape [4]"));
        assert_near(&net.opset(18).y(), &Tensor::from([[0.0, 2.0, 4.0, 0.0]]));
    }

    #[test]
    fn an_even_window_of_channels_reaches_ahead() {
        let mut net = Net::new();
        net.input("x", [[[1.0], [2.0]]]).node("y = LRN(x)").with("size", 2);
        assert_near(
            &net.with("alpha", 2.0).with("beta", 1.0).y(),
            &Tensor::from([[[1.0 / 6.0], [0.4]]]),
        );
    }

    #[test]
    fn a_skip_norm_gives_its_sum_too() {
        let mut net = Net::new();
        net.input("x", [[1.0, 2.0]]).weight("w", [1.0, 2.0]);
        net.node("y, , , sum = com.microsoft.SkipLayerNormalization(x, x, w, w, w)");
        let outputs = net.run(&["y", "sum"]).unwrap();
        assert_near(&outputs["y"], &Tensor::from([[0.0, 4.0]]));
        assert_eq!(outputs["sum"].data(), [3.0, 6.0]);
    }
}
