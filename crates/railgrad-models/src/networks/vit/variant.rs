//! The kinds of checkpoint of a vision transformer, and how each names its parts.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Variant {
    Vit,
    Dinov2,
    Dinov2WithRegisters,
    Timm,
}

/// transformers' variants, by their `model_type`.
pub(super) const MODEL_TYPES: [(&str, Variant); 3] = [
    ("dinov2", Variant::Dinov2),
    ("dinov2_with_registers", Variant::Dinov2WithRegisters),
    ("vit", Variant::Vit),
];

pub(super) struct Names {
    pub patches: &'static str,
    pub class_token: &'static str,
    pub registers: &'static str,
    pub positions: &'static str,
    pub blocks: &'static str,
    pub norm: &'static str,
    pub head: &'static str,
    /// From here on they are within a block. A pair is for the attention, and then for the MLP.
    pub norms: [&'static str; 2],
    /// Of the queries, keys and values: one for each, or one for all.
    pub projections: &'static [&'static str],
    pub output: &'static str,
    pub scales: [&'static str; 2],
    /// The two layers of the MLP, and those of a SwiGLU.
    pub mlp: [&'static str; 2],
    pub gated_mlp: [&'static str; 2],
}

const DINOV2: Names = Names {
    patches: "embeddings.patch_embeddings.projection",
    class_token: "embeddings.cls_token",
    registers: "embeddings.register_tokens",
    positions: "embeddings.position_embeddings",
    blocks: "encoder.layer",
    norm: "layernorm",
    head: "classifier",
    norms: ["norm1", "norm2"],
    projections: &[
        "attention.attention.query",
        "attention.attention.key",
        "attention.attention.value",
    ],
    output: "attention.output.dense",
    scales: ["layer_scale1.lambda1", "layer_scale2.lambda1"],
    mlp: ["mlp.fc1", "mlp.fc2"],
    gated_mlp: ["mlp.weights_in", "mlp.weights_out"],
};

const VIT: Names = Names {
    norms: ["layernorm_before", "layernorm_after"],
    mlp: ["intermediate.dense", "output.dense"],
    ..DINOV2
};

const TIMM: Names = Names {
    patches: "patch_embed.proj",
    class_token: "cls_token",
    registers: "reg_token",
    positions: "pos_embed",
    blocks: "blocks",
    norm: "norm",
    head: "head",
    projections: &["attn.qkv"],
    output: "attn.proj",
    scales: ["ls1.gamma", "ls2.gamma"],
    ..DINOV2
};

impl Variant {
    pub fn names(self) -> &'static Names {
        match self {
            Self::Vit => &VIT,
            Self::Dinov2 | Self::Dinov2WithRegisters => &DINOV2,
            Self::Timm => &TIMM,
        }
    }

    /// transformers' `model_type`, which is also what a classifier calls its backbone.
    pub fn model_type(self) -> Option<&'static str> {
        MODEL_TYPES.iter().find(|&&(_, variant)| variant == self).map(|&(name, _)| name)
    }

    /// transformers' class of the backbone alone, or of the classifier.
    pub fn architecture(self, has_head: bool) -> String {
        let stem = match self {
            Self::Vit | Self::Timm => "ViT",
            Self::Dinov2 => "Dinov2",
            Self::Dinov2WithRegisters => "Dinov2WithRegisters",
        };
        format!("{stem}{}", if has_head { "ForImageClassification" } else { "Model" })
    }

    /// Whether a head takes the mean of the patches' states beside the class token's.
    pub fn pools_patches(self) -> bool {
        matches!(self, Self::Dinov2 | Self::Dinov2WithRegisters)
    }

    /// Whether positions that are brought to a smaller grid are smoothed.
    pub fn antialiases(self) -> bool {
        matches!(self, Self::Dinov2WithRegisters | Self::Timm)
    }
}
