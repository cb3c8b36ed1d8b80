//! From an image to the states of its tokens: patches, positions and blocks with a norm before each part.

use crate::networks::activation::Activation;
use crate::networks::named::Named;
use crate::networks::residual::added;
use crate::networks::transformer::{join_heads, split_heads};
use railgrad::nn::{AttentionOptions, InterpolateOptions, Interpolation, Param};
use railgrad::prelude::*;

/// The probabilities with which training drops things. The default drops nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Dropouts {
    pub tokens: f64,
    pub attention: f64,
    pub residual: f64,
    /// Of a whole branch, for each image (stochastic depth).
    pub path: f64,
}

#[derive(Debug, Module)]
pub(super) struct Backbone {
    #[module(flatten)]
    pub patches: Named<nn::Conv2d>,
    #[module(flatten)]
    pub class_token: Named<Param>,
    #[module(flatten)]
    pub registers: Option<Named<Param>>,
    /// What stands for a hidden patch in pretraining. It is only kept for saving.
    #[module(rename = "embeddings.mask_token")]
    pub mask_token: Option<Param>,
    /// `[1, positions, width]`: the class token's, if it has one, and then the `grid`'s.
    #[module(flatten)]
    pub positions: Named<Param>,
    #[module(flatten)]
    pub blocks: Named<Vec<Block>>,
    #[module(flatten)]
    pub norm: Named<nn::LayerNorm>,
    #[module(rename = "pooler.dense")]
    pub pooler: Option<nn::Linear>,
    #[module(skip)]
    pub pooler_activation: Activation,
    /// The rows and columns of patches that the positions were learned for.
    #[module(skip)]
    pub grid: [usize; 2],
    #[module(skip)]
    pub antialiases: bool,
    #[module(skip)]
    pub dropouts: Dropouts,
}

#[derive(Debug, Module)]
pub(super) struct Block {
    #[module(flatten)]
    pub attention_norm: Named<nn::LayerNorm>,
    /// It gives the keys and the values too, if those have no layers of their own.
    #[module(flatten)]
    pub query: Named<nn::Linear>,
    #[module(flatten)]
    pub key: Option<Named<nn::Linear>>,
    #[module(flatten)]
    pub value: Option<Named<nn::Linear>>,
    #[module(flatten)]
    pub output: Exit,
    #[module(flatten)]
    pub mlp_norm: Named<nn::LayerNorm>,
    #[module(flatten)]
    pub up: Named<nn::Linear>,
    #[module(flatten)]
    pub down: Exit,
    #[module(skip)]
    pub head_size: usize,
    /// None for a SwiGLU, whose gates and values `up` gives side by side.
    #[module(skip)]
    pub activation: Option<Activation>,
    #[module(flatten)]
    pub hooks: nn::HookPoint,
}

/// What ends a branch: a projection, and DINOv2's LayerScale.
#[derive(Debug, Module)]
pub(super) struct Exit {
    #[module(flatten)]
    pub projection: Named<nn::Linear>,
    #[module(flatten)]
    pub scale: Option<Named<Param>>,
}

impl Exit {
    fn forward(&self, x: &Tensor, residual: &Tensor, dropouts: Dropouts) -> Tensor {
        if self.scale.is_none() && dropouts.path == 0.0 {
            return added(&self.projection, x, residual, dropouts.residual);
        }
        let mut branch = self.projection.forward(x).dropout(dropouts.residual);
        if let Some(scale) = &self.scale {
            branch *= scale.get();
        }
        if dropouts.path > 0.0 {
            branch *= Tensor::ones_with([x.dim_size(0), 1, 1], x.dtype()).dropout(dropouts.path);
        }
        branch + residual
    }
}

impl Block {
    fn attend(&self, x: &Tensor, dropout: f64) -> Tensor {
        let first = self.query.forward(x);
        let third = first.dim_size(2) / 3;
        let projected = match self.key.as_ref().zip(self.value.as_ref()) {
            Some((key, value)) => [first, key.forward(x), value.forward(x)],
            None => [0, 1, 2].map(|nth| first.narrow(2, nth * third, third)),
        };
        let [q, k, v] = projected.map(|x| split_heads(&x, self.head_size));
        let options = AttentionOptions::new().dropout(dropout);
        join_heads(&q.scaled_dot_product_attention_with(&k, &v, options))
    }

    fn expand(&self, x: &Tensor) -> Tensor {
        if let Some(activation) = self.activation {
            return activation.after(&self.up, x);
        }
        let both = self.up.forward(x);
        let half = both.dim_size(2) / 2;
        both.narrow(2, 0, half).silu() * both.narrow(2, half, half)
    }

    fn forward(&self, x: &Tensor, dropouts: Dropouts) -> Tensor {
        let attended = self.attend(&self.attention_norm.forward(x), dropouts.attention);
        let mixed = self.output.forward(&attended, x, dropouts);
        let inner = self.expand(&self.mlp_norm.forward(&mixed));
        self.hooks.apply(x, self.down.forward(&inner, &mixed, dropouts))
    }
}

impl Backbone {
    /// The tokens before the patches': the class token and the registers.
    pub fn leading_tokens(&self) -> usize {
        1 + self.registers.as_ref().map_or(0, |registers| registers.get().dim_size(1))
    }

    /// The positions `[1, patches, width]` of a `grid`, from the `learned` ones.
    fn positions_of(&self, grid: [usize; 2], learned: Tensor) -> Tensor {
        if grid == self.grid {
            return learned;
        }
        let [rows, cols] = self.grid;
        let planes = learned.reshape([1, rows, cols, learned.dim_size(2)]).permute([0, 3, 1, 2]);
        let options = InterpolateOptions::new().size(grid).mode(Interpolation::Bicubic);
        let options = options.antialias(self.antialiases);
        planes.interpolate_with(options).flatten_dims(2, 3).transpose(1, 2)
    }

    #[track_caller]
    fn tokens(&self, images: &Tensor) -> Tensor {
        let filters = self.patches.weight.get();
        let &[width, channels, rows, cols] = filters.dims() else {
            unreachable!("it has four dims")
        };
        assert!(
            matches!(*images.dims(), [_, c, r, k] if c == channels && r >= rows && k >= cols),
            "Vit: needs images [batch, {channels}, rows, columns] of at least {rows}×{cols}, but got \
             shape {}",
            images.shape()
        );
        let planes = self.patches.forward(images);
        let positions = self.positions.get();
        let count = self.grid[0] * self.grid[1];
        let extra = positions.dim_size(1) - count;
        let grid = [planes.dim_size(2), planes.dim_size(3)];
        let patches = planes.flatten_dims(2, 3).transpose(1, 2)
            + self.positions_of(grid, positions.narrow(1, extra, count));
        let class = match extra {
            0 => self.class_token.get(),
            _ => self.class_token.get() + positions.narrow(1, 0, 1),
        };
        let leading = [class].into_iter().chain(self.registers.as_ref().map(|tokens| tokens.get()));
        let leading = leading.map(|x| x.expand([images.dim_size(0), x.dim_size(1), width]));
        Tensor::cat(&leading.chain([patches]).collect::<Vec<_>>(), 1).contiguous()
    }

    /// The states `[batch, tokens, width]`.
    #[track_caller]
    pub fn states(&self, images: &Tensor, is_training: bool) -> Tensor {
        let dropouts = if is_training { self.dropouts } else { Dropouts::default() };
        let x = self.tokens(images).dropout(dropouts.tokens);
        self.norm.forward(&self.blocks.iter().fold(x, |x, block| block.forward(&x, dropouts)))
    }
}
