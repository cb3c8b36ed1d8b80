//! ResNet (He and others, 2015) and its wide, grouped and deep-stemmed kin, from timm or transformers.

use crate::config::Config;
use crate::files::Files;
use crate::json::Object;
use crate::origin::Origin;
use crate::source::Source;
use crate::weights::Weights;
use railgrad::Result;
use railgrad::nn::{AvgPoolOptions, ConvOptions, MaxPoolOptions, Param, Share, Visitor};
use railgrad::prelude::*;
use std::path::Path;

/// A residual network. As a [`Layer`], it maps images `[batch, channels, rows, columns]` to logits
/// `[batch, classes]`.
#[derive(Debug)]
pub struct ResNet {
    stem: Vec<Unit>,
    blocks: Vec<Block>,
    /// The last layer. Replace it to learn other classes.
    pub head: nn::Linear,
    /// The weight of the head that the config's labels are for, and its classes.
    labelled: (Param, usize),
    family: Family,
    pub(crate) mode: nn::Mode,
    origin: Origin,
}

#[derive(Debug)]
struct Block {
    path: Vec<Unit>,
    /// The stride of the average that the shortcut starts with, if it does.
    pool: Option<usize>,
    shortcut: Option<Unit>,
}

/// A convolution and its batch norm, with their full names, which each family spells its own way.
#[derive(Debug)]
struct Unit {
    names: [String; 2],
    conv: nn::Conv2d,
    norm: nn::BatchNorm,
}

impl Unit {
    fn load(
        weights: &mut Weights,
        names: [String; 2],
        [inputs, outputs]: [usize; 2],
        Filter { size, stride, groups }: Filter,
    ) -> Result<Self> {
        let weight = weights
            .widened(&format!("{}.weight", names[0]), &[outputs, inputs / groups, size, size])?;
        let options = ConvOptions::new().stride(stride).padding(size / 2).groups(groups);
        let mut conv = nn::Conv2d::with_options(groups, groups, 1, options).without_bias();
        // Convolutions read the filters side by side, and so are quickest if they lie that way.
        conv.weight = Param::new(weight.movedim(0, 3).contiguous().movedim(3, 0));
        Ok(Self { conv, norm: weights.batch_norm(&names[1], outputs)?, names })
    }

    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.norm.forward(&self.conv.forward(x))
    }
}

impl Block {
    fn forward(&self, x: Tensor) -> Tensor {
        let first = self.path[0].forward(&x);
        let residual = self.path[1..].iter().fold(first, |x, unit| unit.forward(&x.relu()));
        let average = AvgPoolOptions::new().ceil_mode(true).count_include_pad(false);
        let x = self.pool.iter().fold(x, |x, &stride| x.avg_pool2d_with(stride, average));
        (residual + self.shortcut.iter().fold(x, |x, unit| unit.forward(&x))).relu()
    }
}

#[derive(Clone, Copy)]
struct Filter {
    size: usize,
    stride: usize,
    groups: usize,
}

impl Filter {
    fn new(size: usize, stride: usize) -> Self {
        Self { size, stride, groups: 1 }
    }
}

/// Who saved the checkpoint, which decides its names.
#[derive(Clone, Copy, Debug)]
enum Family {
    Timm,
    Transformers,
}

impl Family {
    fn head(self) -> &'static str {
        match self {
            Self::Timm => "fc",
            Self::Transformers => "classifier.1",
        }
    }

    /// Makes a `config` describe a new head of so many `classes`, which have no names.
    fn relabel(self, config: &mut Object, classes: usize) {
        let of_old_head = "_num_labels id2label label2id label_descriptions label_names \
            label_offset num_labels problem_type";
        let (key, sections): (_, &[_]) = match self {
            Self::Timm => ("num_classes", &["model_args", "pretrained_cfg"]),
            Self::Transformers => ("num_labels", &[]),
        };
        let forget =
            |object: &mut Object| of_old_head.split(' ').for_each(|key| _ = object.remove(key));
        for &name in sections {
            if let Some(section) = config.get_mut(name).and_then(|it| it.as_object_mut()) {
                forget(section);
                section.entry(key).and_modify(|old| *old = classes.into());
            }
        }
        forget(config);
        config.insert(key.into(), classes.into());
    }

    fn of_transformers(name: &str) -> [String; 2] {
        ["convolution", "normalization"].map(|part| format!("resnet.{name}.{part}"))
    }

    fn stem(self, nth: usize, count: usize) -> [String; 2] {
        match self {
            Self::Timm if count == 1 => ["conv1".into(), "bn1".into()],
            Self::Timm if nth + 1 == count => [format!("conv1.{}", 3 * nth), "bn1".into()],
            Self::Timm => [0, 1].map(|part| format!("conv1.{}", 3 * nth + part)),
            Self::Transformers => Self::of_transformers("embedder.embedder"),
        }
    }

    fn path(self, [stage, block]: [usize; 2], nth: usize) -> [String; 2] {
        match self {
            Self::Timm => {
                ["conv", "bn"].map(|part| format!("layer{}.{block}.{part}{}", stage + 1, nth + 1))
            }
            Self::Transformers => {
                Self::of_transformers(&format!("encoder.stages.{stage}.layers.{block}.layer.{nth}"))
            }
        }
    }

    fn shortcut(self, [stage, block]: [usize; 2], averages: bool) -> [String; 2] {
        match self {
            Self::Timm => [0, 1].map(|part| {
                format!("layer{}.{block}.downsample.{}", stage + 1, part + usize::from(averages))
            }),
            Self::Transformers => {
                Self::of_transformers(&format!("encoder.stages.{stage}.layers.{block}.shortcut"))
            }
        }
    }
}

/// What either family's config comes to.
struct Plan {
    family: Family,
    /// The channels of the image, and after each convolution of the stem.
    stem: Vec<usize>,
    /// For each stage: its blocks, their inner channels, and their outputs.
    stages: Vec<[usize; 3]>,
    is_bottleneck: bool,
    groups: usize,
    /// Whether the first stage halves the image, as the others do.
    first_stage_strides: bool,
    /// Whether a bottleneck strides in its first convolution, not its second.
    strides_early: bool,
    /// Whether a shortcut averages, where it would stride.
    averages: bool,
    classes: usize,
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
    fn of_timm(mut config: Config) -> Result<Self> {
        let name: String = config.required("architecture")?;
        let mut all =
            DEPTHS.iter().flat_map(|depth| VARIANTS.iter().map(move |variant| (depth, variant)));
        let found = all
            .find(|((depth, _), ([before, after], ..))| name == format!("{before}{depth}{after}"));
        let Some((&(depth, layers), &(_, stem, width, averages, groups, group_width))) = found
        else {
            let known = "resnet10t to resnet200d, wide_resnet and resnext";
            return Err(config.unimplemented("architecture", format_args!("{name:?}"), known));
        };
        let mut pretrained = config.section_or_empty("pretrained_cfg")?;
        let mut args = config.section_or_empty("model_args")?;
        let channels = pretrained.get("input_size", [3, 0, 0])?[0];
        let (channels, width) = (args.size("in_chans", channels)?, args.size("stem_width", width)?);
        let stems: [(&str, &[usize]); 3] = [
            ("", &[channels, 64]),
            ("deep", &[channels, width, width, 2 * width]),
            ("deep_tiered", &[channels, 3 * (width / 4), width, 2 * width]),
        ];
        let stem = args.choice("stem_type", stem, &stems)?.to_vec();
        let is_bottleneck = !["10", "18", "34"].contains(&depth);
        let (groups, group_width) =
            (args.size("cardinality", groups)?, args.size("base_width", group_width)?);
        args.check(
            is_bottleneck || (groups, group_width) == (1, 64),
            "only bottlenecks are wide or grouped",
        )?;
        let (layers, planes) =
            (args.sizes("layers", &layers)?, args.sizes("channels", &[64, 128, 256, 512])?);
        args.check(layers.len() == 4 && planes.len() == 4, "there must be four stages")?;
        let stage = |(blocks, planes): (usize, usize)| match is_bottleneck {
            true => [blocks, (planes * group_width / 64).saturating_mul(groups), 4 * planes],
            false => [blocks, planes, planes],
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
        config.family(&["resnet"], "classify images")?;
        config.expect_model("resnet", &["ResNetForImageClassification"])?;
        let is_bottleneck =
            config.choice("layer_type", "bottleneck", &[("basic", false), ("bottleneck", true)])?;
        let depths = config.sizes("depths", &[3, 4, 6, 3])?;
        let widths = config.sizes("hidden_sizes", &[256, 512, 1024, 2048])?;
        config
            .check(depths.len() == widths.len(), "`depths` and `hidden_sizes` differ in length")?;
        let stage =
            |(blocks, width)| [blocks, if is_bottleneck { width / 4 } else { width }, width];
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

    /// The block of that stage and number, from its inputs and inner channels to its outputs.
    fn block(
        &self,
        weights: &mut Weights,
        place: [usize; 2],
        [inputs, inner, outputs]: [usize; 3],
    ) -> Result<Block> {
        let stride =
            if place[1] == 0 && (place[0] > 0 || self.first_stage_strides) { 2 } else { 1 };
        let [early, late] = if self.strides_early { [stride, 1] } else { [1, stride] };
        let path: &[_] = match self.is_bottleneck {
            true => &[
                ([inputs, inner], Filter::new(1, early)),
                ([inner, inner], Filter { groups: self.groups, ..Filter::new(3, late) }),
                ([inner, outputs], Filter::new(1, 1)),
            ],
            false => {
                &[([inputs, inner], Filter::new(3, stride)), ([inner, outputs], Filter::new(3, 1))]
            }
        };
        let unit = |(&(channels, filter), nth)| {
            Unit::load(weights, self.family.path(place, nth), channels, filter)
        };
        let path = path.iter().zip(0..).map(unit).collect::<Result<_>>()?;
        let shortcut = (stride > 1 || inputs != outputs).then(|| {
            let filter = Filter::new(1, if self.averages { 1 } else { stride });
            Unit::load(
                weights,
                self.family.shortcut(place, self.averages),
                [inputs, outputs],
                filter,
            )
        });
        Ok(Block {
            path,
            pool: (self.averages && stride > 1).then_some(stride),
            shortcut: shortcut.transpose()?,
        })
    }
}

impl ResNet {
    /// The model in a folder, or of a name such as `timm/resnet18.a1_in1k` or `microsoft/resnet-50`;
    /// see [Loading](crate#loading). Its convolutions are widened to `f32`.
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), |source| Self::load(source, source.config("config.json")?))
    }

    pub(crate) fn load(source: &Source, config: Config) -> Result<Self> {
        let published = config.to_object();
        let plan = if config.has("architecture") {
            Plan::of_timm(config)
        } else {
            Plan::of_transformers(config)
        }?;
        let (mut weights, family, count) =
            (Weights::load(source)?, plan.family, plan.stem.len() - 1);
        let unit = |(&channels, nth)| {
            let filter = Filter::new(if count == 1 { 7 } else { 3 }, if nth == 0 { 2 } else { 1 });
            Unit::load(&mut weights, family.stem(nth, count), channels, filter)
        };
        let stem = plan.stem.array_windows().zip(0..).map(unit).collect::<Result<_>>()?;
        let (mut blocks, mut channels) = (Vec::new(), plan.stem[count]);
        for (stage, &[depth, inner, outputs]) in plan.stages.iter().enumerate() {
            for block in 0..depth {
                blocks.push(plan.block(
                    &mut weights,
                    [stage, block],
                    [channels, inner, outputs],
                )?);
                channels = outputs;
            }
        }
        let head = weights.linear(family.head(), [channels, plan.classes], true)?;
        weights.finish()?;
        let mut files = Files::default();
        if matches!(family, Family::Transformers) {
            files.keep(source, "preprocessor_config.json");
        }
        let labelled = (head.weight.tied(), plan.classes);
        let origin = Origin::new(published, files);
        let mut model =
            Self { stem, blocks, head, labelled, family, mode: nn::Mode::new(), origin };
        model.eval();
        Ok(model)
    }

    /// Writes a folder that loads again, here and in timm or transformers, whichever it came from; see
    /// [Saving](crate#saving). A replaced head is saved with its own number of classes, and no labels.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let mut config = self.origin.config();
        let mut weights = self.state_dict();
        let head = self.head.weight.get();
        let classes = head.dim_size(0);
        if !self.has_its_own_head() {
            self.family.relabel(&mut config, classes);
        }
        if matches!(self.family, Family::Transformers) {
            config.insert("architectures".into(), ["ResNetForImageClassification"].into());
        }
        // Python's heads always have a bias.
        let bias = weights.entry(format!("{}.bias", self.family.head()));
        bias.or_insert_with(|| Tensor::zeros_with([classes], head.dtype()));
        self.origin.save(folder.as_ref(), &weights, config)
    }

    /// Whether the head is the one that was loaded, tuned or not.
    pub(crate) fn has_its_own_head(&self) -> bool {
        let (weight, classes) = &self.labelled;
        self.head.weight.is_tied_to(weight) && weight.get().dim_size(0) == *classes
    }

    /// The channels of the images that it takes.
    pub(crate) fn channels(&self) -> usize {
        self.stem[0].conv.weight.get().dim_size(1)
    }

    /// What the head is given, `[batch, features]`, for images `[batch, channels, rows, columns]`.
    #[track_caller]
    pub fn features(&self, images: &Tensor) -> Tensor {
        let shape = images.shape();
        assert!(
            images.rank() == 4,
            "ResNet: needs images [batch, channels, rows, columns], but got shape {shape}"
        );
        let first = self.stem[0].forward(images);
        let x = self.stem[1..].iter().fold(first, |x, unit| unit.forward(&x.relu()));
        // The two commute, and this way the ReLU has a quarter of the work.
        let x = x.max_pool2d_with(3, MaxPoolOptions::new().stride(2).padding(1)).relu();
        self.blocks.iter().fold(x, |x, block| block.forward(x)).mean_dims([2, 3], false)
    }
}

impl Module for ResNet {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        let in_blocks =
            self.blocks.iter().flat_map(|block| block.path.iter().chain(&block.shortcut));
        for Unit { names, conv, norm } in self.stem.iter().chain(in_blocks) {
            visitor.child(&names[0], conv);
            visitor.child(&names[1], norm);
        }
        visitor.child(self.family.head(), &self.head);
        visitor.child("mode", &self.mode);
    }
}

impl Share for ResNet {
    fn share_fields(&self) -> Self {
        Self {
            stem: self.stem.share_fields(),
            blocks: self.blocks.share_fields(),
            head: self.head.share(),
            labelled: self.labelled.clone(),
            family: self.family,
            mode: self.mode.clone(),
            origin: self.origin.clone(),
        }
    }
}

impl Share for Block {
    fn share_fields(&self) -> Self {
        Self { path: self.path.share_fields(), shortcut: self.shortcut.share_fields(), ..*self }
    }
}

impl Share for Unit {
    fn share_fields(&self) -> Self {
        Self { names: self.names.clone(), conv: self.conv.share(), norm: self.norm.share() }
    }
}

impl Layer for ResNet {
    #[track_caller]
    fn forward(&self, images: &Tensor) -> Tensor {
        self.head.forward(&self.features(images))
    }
}
