//! Reads the shape of a ResNet from either family's config, and loads its layers.

use super::backbone::{Backbone, Block};
use super::family::Family;
use super::unit::{Filter, Unit};
use crate::pretrained::config::Config;
use crate::pretrained::weights::Weights;
use railgrad::Result;

/// What either family's config comes to.
pub(super) struct Plan {
    pub family: Family,
    /// The channels of the image, and after each convolution of the stem.
    stem: Vec<usize>,
    stages: Vec<Stage>,
    is_bottleneck: bool,
    groups: usize,
    /// Whether the first stage halves the image, as the others do.
    first_stage_strides: bool,
    /// Whether a bottleneck strides in its first convolution, not its second.
    strides_early: bool,
    /// Whether a shortcut averages, where it would stride.
    averages: bool,
    pub classes: usize,
}

struct Stage {
    blocks: usize,
    /// The channels inside a block.
    inner: usize,
    outputs: usize,
}

/// timm's names: the depth, and the blocks in each stage. From 50 on, and at 14 and 26, they are bottlenecks.
const DEPTHS: [(&str, [usize; 4]); 9] = [
    ("101", [3, 4, 23, 3]),
    ("152", [3, 8, 36, 3]),
    ("200", [3, 24, 36, 3]),
    ("10", [1, 1, 1, 1]),
    ("14", [1, 1, 1, 1]),
    ("18", [2, 2, 2, 2]),
    ("26", [2, 2, 2, 2]),
    ("34", [3, 4, 6, 3]),
    ("50", [3, 4, 6, 3]),
];

/// What precedes and follows the depth in timm's name; then the stem, its width, whether shortcuts
/// average, the groups and their width.
type Variant = ([&'static str; 2], &'static str, usize, bool, usize, usize);

const VARIANTS: [Variant; 12] = [
    (["resnet", ""], "", 64, false, 1, 64),
    (["resnet", "c"], "deep", 32, false, 1, 64),
    (["resnet", "d"], "deep", 32, true, 1, 64),
    (["resnet", "s"], "deep", 64, false, 1, 64),
    (["resnet", "t"], "deep_tiered", 32, true, 1, 64),
    (["wide_resnet", "_2"], "", 64, false, 1, 128),
    (["resnext", "_32x4d"], "", 64, false, 32, 4),
    (["resnext", "d_32x4d"], "deep", 32, true, 32, 4),
    (["resnext", "_32x8d"], "", 64, false, 32, 8),
    (["resnext", "_32x16d"], "", 64, false, 32, 16),
    (["resnext", "_32x32d"], "", 64, false, 32, 32),
    (["resnext", "_64x4d"], "", 64, false, 64, 4),
];

impl Plan {
    pub fn new(config: Config) -> Result<Self> {
        if config.has("architecture") {
            Self::of_timm(config)
        } else {
            Self::of_transformers(config)
        }
    }

    fn of_timm(mut config: Config) -> Result<Self> {
        let name: String = config.required("architecture")?;
        let mut all =
            DEPTHS.iter().flat_map(|depth| VARIANTS.iter().map(move |variant| (depth, variant)));
        let found = all
            .find(|((depth, _), ([before, after], ..))| name == format!("{before}{depth}{after}"));
        let Some((&(depth, layers), &(_, stem, width, averages, groups, group_width))) = found
        else {
            let known = "resnet10t to resnet200d, wide_resnet and resnext; and plain ViTs";
            return Err(config.unimplemented("architecture", format_args!("{name:?}"), known));
        };
        let mut pretrained = config.section_or_empty("pretrained_cfg")?;
        let mut args = config.section_or_empty("model_args")?;
        let channels = pretrained.get("input_size", [3, 0, 0])?[0];
        let channels = args.size("in_chans", channels)?;
        let width = args.size("stem_width", width)?;
        let stems: [(&str, &[usize]); 3] = [
            ("", &[channels, 64]),
            ("deep", &[channels, width, width, 2 * width]),
            ("deep_tiered", &[channels, 3 * (width / 4), width, 2 * width]),
        ];
        let stem = args.choice("stem_type", stem, &stems)?.to_vec();
        let is_bottleneck = !["10", "18", "34"].contains(&depth);
        let groups = args.size("cardinality", groups)?;
        let group_width = args.size("base_width", group_width)?;
        args.check(
            is_bottleneck || (groups, group_width) == (1, 64),
            "only bottlenecks are wide or grouped",
        )?;
        let layers = args.sizes("layers", &layers)?;
        let planes = args.sizes("channels", &[64, 128, 256, 512])?;
        args.check(layers.len() == 4 && planes.len() == 4, "there must be four stages")?;
        let stage = |(blocks, planes): (usize, usize)| match is_bottleneck {
            true => {
                let inner = (planes * group_width / 64).saturating_mul(groups);
                Stage { blocks, inner, outputs: 4 * planes }
            }
            false => Stage { blocks, inner: planes, outputs: planes },
        };
        let classes = config.size("num_classes", pretrained.size("num_classes", 1000)?)?;
        let plan = Self {
            family: Family::Timm,
            stem,
            stages: layers.into_iter().zip(planes).map(stage).collect(),
            is_bottleneck,
            groups,
            first_stage_strides: false,
            strides_early: false,
            averages: args.get("avg_down", averages)?,
            classes: args.size("num_classes", classes)?,
        };
        args.only("global_pool", "avg")?;
        args.skip("zero_init_last");
        args.finish_strictly()?;
        config.only("global_pool", "avg")?;
        config.skip("label_descriptions label_names num_features");
        config.finish().map(|()| plan)
    }

    fn of_transformers(mut config: Config) -> Result<Self> {
        config.family(&["resnet"], "be loaded as this network")?;
        config.expect_model("resnet", &["ResNetForImageClassification"])?;
        let is_bottleneck =
            config.choice("layer_type", "bottleneck", &[("basic", false), ("bottleneck", true)])?;
        let depths = config.sizes("depths", &[3, 4, 6, 3])?;
        let widths = config.sizes("hidden_sizes", &[256, 512, 1024, 2048])?;
        config
            .check(depths.len() == widths.len(), "`depths` and `hidden_sizes` differ in length")?;
        let stage = |(blocks, outputs)| Stage {
            blocks,
            inner: if is_bottleneck { outputs / 4 } else { outputs },
            outputs,
        };
        let labels: Option<serde_json::Map<_, _>> = config.optional("id2label")?;
        let plan = Self {
            family: Family::Transformers,
            stem: vec![config.size("num_channels", 3)?, config.size("embedding_size", 64)?],
            stages: depths.into_iter().zip(widths).map(stage).collect(),
            is_bottleneck,
            groups: 1,
            first_stage_strides: config.get("downsample_in_first_stage", false)?,
            strides_early: config.get("downsample_in_bottleneck", false)?,
            averages: false,
            classes: config.size("num_labels", labels.map_or(2, |labels| labels.len()))?,
        };
        config.only("hidden_act", "relu")?;
        config.skip("out_features out_indices stage_names");
        config.finish().map(|()| plan)
    }

    /// The features that the head takes.
    pub fn features(&self) -> usize {
        let last = self.stages.iter().rfind(|stage| stage.blocks > 0);
        last.map_or(self.stem[self.stem.len() - 1], |stage| stage.outputs)
    }

    pub fn load(&self, weights: &mut Weights) -> Result<Backbone<Unit>> {
        let count = self.stem.len() - 1;
        let size = if count == 1 { 7 } else { 3 };
        let unit = |(nth, &[inputs, outputs]): (usize, &[usize; 2])| {
            let filter = Filter::new(inputs, outputs, size, if nth == 0 { 2 } else { 1 });
            Unit::load(weights, self.family.stem(nth, count), filter)
        };
        let stem = self.stem.array_windows().enumerate().map(unit).collect::<Result<_>>()?;
        let mut blocks = Vec::new();
        let mut channels = self.stem[count];
        for (stage, sizes) in self.stages.iter().enumerate() {
            for block in 0..sizes.blocks {
                blocks.push(self.block(weights, stage, block, channels)?);
                channels = sizes.outputs;
            }
        }
        Ok(Backbone { stem, blocks })
    }

    /// The block of that stage and number, which takes so many `inputs`.
    fn block(
        &self,
        weights: &mut Weights,
        stage: usize,
        block: usize,
        inputs: usize,
    ) -> Result<Block<Unit>> {
        let Stage { inner, outputs, .. } = self.stages[stage];
        let stride = if block == 0 && (stage > 0 || self.first_stage_strides) { 2 } else { 1 };
        let early = if self.strides_early { stride } else { 1 };
        let path: &[_] = match self.is_bottleneck {
            true => &[
                Filter::new(inputs, inner, 1, early),
                Filter { groups: self.groups, ..Filter::new(inner, inner, 3, stride / early) },
                Filter::new(inner, outputs, 1, 1),
            ],
            false => &[Filter::new(inputs, inner, 3, stride), Filter::new(inner, outputs, 3, 1)],
        };
        let unit =
            |(nth, &filter)| Unit::load(weights, self.family.path(stage, block, nth), filter);
        let path = path.iter().enumerate().map(unit).collect::<Result<_>>()?;
        let shortcut = (stride > 1 || inputs != outputs).then(|| {
            let filter = Filter::new(inputs, outputs, 1, if self.averages { 1 } else { stride });
            Unit::load(weights, self.family.shortcut(stage, block, self.averages), filter)
        });
        Ok(Block {
            path,
            pool: (self.averages && stride > 1).then_some(stride),
            shortcut: shortcut.transpose()?,
        })
    }
}
