//! Normalising layers.

use super::locks::{read_all, write_all};
use super::param::Saving;
use super::{
    BatchNormOptions, Buffer, HookPoint, InstanceNormOptions, Layer, Mode, Module, NormOptions,
    Param,
};
use crate::{Shape, Tensor};

/// A row for each layer: its docs, its name and its own fields. All scale and shift their result.
macro_rules! norms {
    ($($(#[$doc:meta])* $name:ident { $($fields:tt)* })+) => {$(
        $(#[$doc])*
        #[derive(Debug, Module)]
        #[must_use]
        pub struct $name {
            /// What the normalised values are multiplied by. It starts as ones.
            pub weight: Option<Param>,
            /// What is added last, if the layer has one. It starts as zeros.
            pub bias: Option<Param>,
            $($fields)*
            #[module(skip)]
            eps: Option<f64>,
            #[module(flatten)]
            hooks: HookPoint,
        }

        impl $name {
            /// Sets what is added to the variance before its root is taken.
            ///
            /// # Panics
            /// If it is negative or not finite.
            #[track_caller]
            pub fn eps(self, eps: f64) -> Self {
                let name = stringify!($name);
                assert!(
                    (0.0..f64::INFINITY).contains(&eps),
                    "{name}: eps must be finite and at least 0, but is {eps}"
                );
                Self { eps: Some(eps), ..self }
            }

            /// The same layer without a weight and a bias.
            pub fn without_affine(self) -> Self {
                Self { weight: None, bias: None, ..self }
            }

            fn options(&self) -> NormOptions {
                options(&self.weight, &self.bias, self.eps)
            }
        }
    )+};
}

norms! {
    /// [`Tensor::layer_norm`], with a learned weight and bias.
    LayerNorm {
        #[module(skip)]
        shape: Shape,
    }

    /// [`Tensor::rms_norm`], with a learned weight and no bias.
    RmsNorm {
        #[module(skip)]
        shape: Shape,
    }

    /// [`Tensor::group_norm`], with a learned weight and bias for each channel.
    GroupNorm {
        #[module(skip)]
        groups: usize,
    }

    /// PyTorch's `BatchNorm1d`, `2d` and `3d` in one: it normalises each channel of
    /// `[samples, channels, ...]`.
    ///
    /// While training it uses the statistics of the batch, and moves the running ones towards them.
    /// While evaluating it uses the running ones.
    BatchNorm {
        /// Of shape `[channels]`. It starts as zeros.
        pub running_mean: Buffer,
        /// Of shape `[channels]`. It starts as ones.
        pub running_var: Buffer,
        /// The number of batches trained on, as a 0-d `i64`. Weights that lack it load all the same.
        pub num_batches_tracked: Buffer,
        mode: Mode,
        #[module(skip)]
        momentum: Option<f64>,
    }

    /// PyTorch's `InstanceNorm1d`, `2d` and `3d` in one: it normalises each channel of each sample
    /// of `[samples, channels, ...]`. The batch dim cannot be left out.
    ///
    /// As there, it has no weight, no bias and no running statistics, unless they are asked for.
    #[doc(alias("InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"))]
    InstanceNorm {
        /// Of shape `[channels]`. It starts as zeros.
        pub running_mean: Option<Buffer>,
        /// Of shape `[channels]`. It starts as ones.
        pub running_var: Option<Buffer>,
        /// It stays 0, and is here because PyTorch's state dicts have it.
        num_batches_tracked: Option<Buffer>,
        mode: Mode,
        #[module(skip)]
        channels: usize,
        #[module(skip)]
        momentum: f64,
    }
}

#[track_caller]
fn check_momentum(layer: &str, share: f64) {
    assert!((0.0..=1.0).contains(&share), "{layer}: momentum must be in [0, 1], but is {share}");
}

fn options(weight: &Option<Param>, bias: &Option<Param>, eps: Option<f64>) -> NormOptions {
    let options = eps.into_iter().fold(NormOptions::new(), NormOptions::eps);
    let options = weight.iter().fold(options, |options, weight| options.weight(&weight.get()));
    bias.iter().fold(options, |options, bias| options.bias(&bias.get()))
}

/// A weight and a bias that change nothing yet.
#[track_caller]
fn identity(shape: &[usize]) -> (Option<Param>, Option<Param>) {
    (Some(Param::new(Tensor::ones(shape))), Some(Param::new(Tensor::zeros(shape))))
}

impl LayerNorm {
    /// A layer over a last dim of so many `features`.
    #[track_caller]
    pub fn new(features: usize) -> Self {
        Self::with_shape([features])
    }

    /// A layer over the last dims, whose sizes are `shape`.
    #[track_caller]
    pub fn with_shape(shape: impl Into<Shape>) -> Self {
        let shape = shape.into();
        let (weight, bias) = identity(shape.dims());
        Self { weight, bias, shape, eps: None, hooks: HookPoint::new() }
    }

    /// The same layer without a bias.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }
}

impl Layer for LayerNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.hooks.apply(x, x.layer_norm_with(&self.shape, self.options()))
    }
}

impl RmsNorm {
    /// A layer over a last dim of so many `features`.
    #[track_caller]
    pub fn new(features: usize) -> Self {
        Self::with_shape([features])
    }

    /// A layer over the last dims, whose sizes are `shape`.
    #[track_caller]
    pub fn with_shape(shape: impl Into<Shape>) -> Self {
        let LayerNorm { weight, shape, eps, hooks, .. } = LayerNorm::with_shape(shape);
        Self { weight, bias: None, shape, eps, hooks }
    }
}

impl Layer for RmsNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.hooks.apply(x, x.rms_norm_with(&self.shape, self.options()))
    }
}

impl GroupNorm {
    /// A layer over `channels` that fall into so many `groups`.
    ///
    /// # Panics
    /// If they do not divide evenly.
    #[track_caller]
    pub fn new(groups: usize, channels: usize) -> Self {
        let divides = groups > 0 && channels.is_multiple_of(groups);
        assert!(divides, "GroupNorm: {channels} channels do not divide into {groups} groups");
        let (weight, bias) = identity(&[channels]);
        Self { weight, bias, groups, eps: None, hooks: HookPoint::new() }
    }
}

impl Layer for GroupNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.hooks.apply(x, x.group_norm_with(self.groups, self.options()))
    }
}

impl BatchNorm {
    /// A layer for so many `channels`, with a momentum of 0.1.
    #[track_caller]
    pub fn new(channels: usize) -> Self {
        let (weight, bias) = identity(&[channels]);
        Self {
            weight,
            bias,
            running_mean: Buffer::new(Tensor::zeros([channels])),
            running_var: Buffer::new(Tensor::ones([channels])),
            num_batches_tracked: Buffer {
                saving: Saving::Optional,
                ..Buffer::new(Tensor::from(0))
            },
            mode: Mode::new(),
            momentum: Some(0.1),
            eps: None,
            hooks: HookPoint::new(),
        }
    }

    /// Sets the share that each batch gets in the running statistics. `None` gives all batches the
    /// same.
    ///
    /// # Panics
    /// If it is not in `[0, 1]`.
    #[track_caller]
    pub fn momentum(self, momentum: impl Into<Option<f64>>) -> Self {
        let momentum = momentum.into();
        if let Some(share) = momentum {
            check_momentum("BatchNorm", share);
        }
        Self { momentum, ..self }
    }
}

impl Layer for BatchNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let training = self.mode.is_training();
        let cells = [&self.running_mean, &self.running_var, &self.num_batches_tracked];
        let cells = cells.map(|buffer| buffer.cell.current());
        let running = read_all(cells[..2].iter().map(|cell| &***cell));
        let options = BatchNormOptions::from_norm(self.options());
        let options = options.running(&running[0], &running[1]).training(training);
        let (output, batch) = x.batch_norm_and_statistics(options);
        if training {
            // Another thread may have moved them since they were read.
            let mut guards = write_all(cells.iter().map(|cell| &***cell));
            let [mean, var, count] = &mut guards[..] else { unreachable!("three cells") };
            let momentum = self.momentum.unwrap_or_else(|| (count.item::<f64>() + 1.0).recip());
            let next_count = &**count + 1;
            if let Some(batch) = batch {
                [**mean, **var] = batch.blend_into([mean, var], momentum);
            }
            **count = next_count;
        }
        self.hooks.apply(x, output)
    }
}

impl InstanceNorm {
    /// A layer for so many `channels`.
    pub fn new(channels: usize) -> Self {
        Self {
            weight: None,
            bias: None,
            running_mean: None,
            running_var: None,
            num_batches_tracked: None,
            mode: Mode::new(),
            channels,
            momentum: 0.1,
            eps: None,
            hooks: HookPoint::new(),
        }
    }

    /// The same layer with a learned weight and bias for each channel.
    #[track_caller]
    pub fn with_affine(self) -> Self {
        let (weight, bias) = identity(&[self.channels]);
        Self { weight, bias, ..self }
    }

    /// The same layer with running statistics, which it moves while training and uses while
    /// evaluating.
    #[doc(alias = "track_running_stats")]
    #[track_caller]
    pub fn with_running_stats(self) -> Self {
        let fresh = BatchNorm::new(self.channels);
        Self {
            running_mean: Some(fresh.running_mean),
            running_var: Some(fresh.running_var),
            num_batches_tracked: Some(fresh.num_batches_tracked),
            ..self
        }
    }

    /// Sets the share that each batch gets in the running statistics, which is 0.1 at first.
    ///
    /// # Panics
    /// If it is not in `[0, 1]`.
    #[track_caller]
    pub fn momentum(self, momentum: f64) -> Self {
        check_momentum("InstanceNorm", momentum);
        Self { momentum, ..self }
    }
}

impl Layer for InstanceNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        // Without a weight nothing else would notice an image that lacks its batch dim.
        let channels = self.channels;
        assert!(
            x.dims().get(1) == Some(&channels),
            "InstanceNorm: needs [samples, {channels}, ...], but the shape is {}",
            x.shape()
        );
        let options = InstanceNormOptions::from_norm(self.options());
        let (Some(mean), Some(var)) = (&self.running_mean, &self.running_var) else {
            return self.hooks.apply(x, x.instance_norm_with(options).0);
        };
        let cells = [mean, var].map(|buffer| buffer.cell.current());
        let running = read_all(cells.iter().map(|cell| &***cell));
        let options = options.running(&running[0], &running[1]);
        let (output, batch) =
            x.instance_norm_and_statistics(options.use_input_stats(self.mode.is_training()));
        if let Some(batch) = batch {
            // Another thread may have moved them since they were read.
            let mut guards = write_all(cells.iter().map(|cell| &***cell));
            let [mean, var] = &mut guards[..] else { unreachable!("two cells") };
            [**mean, **var] = batch.blend_into([mean, var], self.momentum);
        }
        self.hooks.apply(x, output)
    }
}
