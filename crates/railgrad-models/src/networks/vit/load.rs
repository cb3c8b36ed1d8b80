//! Builds a vision transformer from its plan and a checkpoint's tensors.

use super::Vit;
use super::backbone::{Backbone, Block, Exit};
use super::plan::Plan;
use super::variant::Variant;
use crate::networks::classes::OwnHead;
use crate::networks::named::Named;
use crate::pretrained::files::Files;
use crate::pretrained::json::Object;
use crate::pretrained::origin::Origin;
use crate::pretrained::source::Source;
use crate::pretrained::weights::Weights;
use railgrad::Result;
use railgrad::nn::{self, ConvOptions, Param};

/// Takes layers whose names start with a `prefix`, and gives each the rest of its name.
struct Scope<'a> {
    weights: &'a mut Weights,
    prefix: String,
}

impl Scope<'_> {
    fn take<M>(
        &mut self,
        name: &'static str,
        load: impl FnOnce(&mut Weights, &str) -> Result<M>,
    ) -> Result<Named<M>> {
        Ok(Named { name, part: load(self.weights, &format!("{}{name}", self.prefix))? })
    }

    fn param(&mut self, name: &'static str, dims: &[usize]) -> Result<Named<Param>> {
        self.take(name, |weights, name| weights.widened(name, dims).map(Param::new))
    }

    fn linear(
        &mut self,
        name: &'static str,
        sizes: [usize; 2],
        biased: bool,
    ) -> Result<Named<nn::Linear>> {
        self.take(name, |weights, name| weights.linear(name, sizes, biased))
    }

    fn norm(&mut self, name: &'static str, plan: &Plan) -> Result<Named<nn::LayerNorm>> {
        self.take(name, |weights, name| weights.layer_norm(name, plan.width, plan.eps))
    }
}

impl Plan {
    pub fn load(&self, source: &Source, published: Object) -> Result<Vit> {
        let Self { variant, width, classes, .. } = *self;
        let prefix = variant.model_type().map(|name| format!("{name}.")).unwrap_or_default();
        let unprefixed = |name: &str| Some(name.strip_prefix(&prefix).unwrap_or(name).into());
        let mut weights = Weights::load(source)?.renamed(unprefixed)?;
        let backbone = self.backbone(&mut weights)?;
        let name = variant.names().head;
        let has_head = (self.needs_head && classes > 0) || weights.has(&format!("{name}.weight"));
        let features = if variant.pools_patches() { 2 * width } else { width };
        let head = has_head.then(|| weights.linear(name, [features, classes], true)).transpose()?;
        weights.finish()?;
        let files =
            if variant == Variant::Timm { Files::default() } else { Files::of_images(source) };
        Ok(Vit {
            backbone,
            own_head: head.as_ref().map(OwnHead::new),
            head,
            variant,
            mode: nn::Mode::new(),
            origin: Origin::new(published, files),
        })
    }

    fn backbone(&self, weights: &mut Weights) -> Result<Backbone> {
        let Self { variant, width, registers, pooler: (pooled, pooler_activation), .. } = *self;
        let names = variant.names();
        let blocks = (0..self.layers).map(|layer| {
            self.block(Scope { weights, prefix: format!("{}.{layer}.", names.blocks) })
        });
        let blocks = Named { name: names.blocks, part: blocks.collect::<Result<_>>()? };
        let pooler = weights.has("pooler.dense.weight");
        let pooler = pooler.then(|| weights.linear("pooler.dense", [width, pooled], true));
        let mask_dims: &[_] = if variant == Variant::Vit { &[1, 1, width] } else { &[1, width] };
        let mask_token = weights.has("embeddings.mask_token");
        let mask_token = mask_token.then(|| weights.widened("embeddings.mask_token", mask_dims));
        let has_registers = registers > 0 || variant == Variant::Dinov2WithRegisters;
        let grid @ [rows, cols] = self.grid();
        let positions = usize::from(self.places_class_token) + rows * cols;
        let mut scope = Scope { weights, prefix: String::new() };
        Ok(Backbone {
            patches: scope.take(names.patches, |weights, name| self.patches(weights, name))?,
            class_token: scope.param(names.class_token, &[1, 1, width])?,
            registers: has_registers
                .then(|| scope.param(names.registers, &[1, registers, width]))
                .transpose()?,
            mask_token: mask_token.transpose()?.map(Param::new),
            positions: scope.param(names.positions, &[1, positions, width])?,
            blocks,
            norm: scope.norm(names.norm, self)?,
            pooler: pooler.transpose()?,
            pooler_activation,
            grid,
            antialiases: variant.antialiases(),
            dropouts: self.dropouts,
        })
    }

    fn patches(&self, weights: &mut Weights, name: &str) -> Result<nn::Conv2d> {
        let dims = [self.width, self.channels, self.patch[0], self.patch[1]];
        let mut layer = nn::Conv2d::with_options(1, 1, 1, ConvOptions::new().stride(self.patch));
        layer.weight = Param::new(weights.widened(&format!("{name}.weight"), &dims)?);
        layer.bias = Some(weights.vector(&format!("{name}.bias"), self.width)?);
        Ok(layer)
    }

    fn block(&self, mut scope: Scope) -> Result<Block> {
        let Self { width, inner, head_size, activation, .. } = *self;
        let names = self.variant.names();
        let attended = self.heads * head_size;
        let projected = 3 * attended / names.projections.len();
        let mut projection = |name| scope.linear(name, [width, projected], self.has_qkv_bias);
        let query = projection(names.projections[0])?;
        let [key, value] =
            [1, 2].map(|nth| names.projections.get(nth).copied().map(&mut projection));
        let [up, down] = if activation.is_some() { names.mlp } else { names.gated_mlp };
        let expanded = if activation.is_some() { inner } else { 2 * inner };
        let exit = |scope: &mut Scope, name, inputs, scale| -> Result<Exit> {
            Ok(Exit {
                projection: scope.linear(name, [inputs, width], true)?,
                scale: self.has_scales.then(|| scope.param(scale, &[width])).transpose()?,
            })
        };
        Ok(Block {
            attention_norm: scope.norm(names.norms[0], self)?,
            query,
            key: key.transpose()?,
            value: value.transpose()?,
            output: exit(&mut scope, names.output, attended, names.scales[0])?,
            mlp_norm: scope.norm(names.norms[1], self)?,
            up: scope.linear(up, [width, expanded], true)?,
            down: exit(&mut scope, down, inner, names.scales[1])?,
            head_size,
            activation,
            hooks: nn::HookPoint::new(),
        })
    }
}
