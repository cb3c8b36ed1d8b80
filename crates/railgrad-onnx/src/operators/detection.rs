//! The operators of object detectors: pooling inside boxes, and choosing among boxes.

use super::Operator::One;
use super::{Table, check_steps, widened};
use crate::failure::{ensure, error};
use crate::run::Call;
use railgrad::{DType, Result, Tensor};

pub(super) const OPERATORS: Table =
    &[("NonMaxSuppression", One(suppress)), ("RoiAlign", One(align))];

/// The most points at which one side of a box is sampled. It bounds what a box can ask for.
const MAX_SAMPLES: f64 = 65536.0;

/// How one side of each box is cut into bins, and each bin sampled.
struct Side {
    pixels: usize,
    bins: usize,
    /// The samples in a bin. With 0 there is about one for each pixel.
    ratio: usize,
    /// The least length of a box.
    shortest: f64,
}

impl Side {
    /// The two pixels around each sample, and their weights, both as `[bins, 2 * samples]`.
    fn taps(&self, start: f64, end: f64) -> Result<[Tensor; 2]> {
        let bin = (end - start).max(self.shortest) / self.bins as f64;
        let samples = if self.ratio > 0 { self.ratio as f64 } else { bin.ceil() };
        let fits = samples.max(1.0) * self.bins as f64 <= MAX_SAMPLES;
        ensure!(fits, Unsupported, "a side of a box has over {MAX_SAMPLES} samples");
        let count = samples.max(1.0) as usize;
        let last = self.pixels as f64 - 1.0;
        let mut pixels = Vec::new();
        let mut weights = Vec::new();
        for nth in 0..self.bins * count {
            let at = start + (nth as f64 + 0.5) * bin / count as f64;
            let counts = f64::from(samples > 0.0 && (-1.0..=last + 1.0).contains(&at));
            let at = at.max(0.0).min(last);
            pixels.extend([at as i64, (at + 1.0).min(last) as i64]);
            weights.extend([(1.0 - at.fract()) * counts, at.fract() * counts]);
        }
        let dims = [self.bins, 2 * count];
        Ok([Tensor::from_data(pixels, dims)?, Tensor::from_data(weights, dims)?])
    }
}

fn align(call: &mut Call) -> Result<Tensor> {
    let node = call.node;
    let x = call.input(0)?;
    let boxes = call.input(1)?;
    let images = call.list::<i64>(2)?.unwrap_or_default();
    let (&[batch, channels, rows @ (1..), columns @ (1..)], true) =
        (x.dims(), boxes.dims() == [images.len(), 4])
    else {
        return Err(error!(Shape, "it needs images, [boxes, 4] and an image's index for each box"));
    };
    let default = if call.opset() < 16 { "output_half_pixel" } else { "half_pixel" };
    let (shift, shortest) = match node.get_or("coordinate_transformation_mode", default)? {
        "half_pixel" => (0.5, f64::NEG_INFINITY),
        "output_half_pixel" => (0.0, 1.0),
        other => return Err(error!(Unsupported, "`coordinate_transformation_mode` is `{other}`")),
    };
    let mode = node.get_or("mode", "avg")?;
    ensure!(matches!(mode, "avg" | "max"), Unsupported, "`mode` is `{mode}`");
    // PyTorch exports its default of -1 as it is.
    let ratio = node.get_or("sampling_ratio", 0_i64)?.max(0) as usize;
    let down = Side { pixels: rows, bins: node.get_or("output_height", 1)?, ratio, shortest };
    let across = Side { pixels: columns, bins: node.get_or("output_width", 1)?, ratio, shortest };
    let zeros =
        Tensor::try_zeros_with([images.len(), channels, down.bins, across.bins], x.dtype())?;
    if zeros.numel() == 0 {
        return Ok(zeros);
    }
    let corners = boxes.detach().to_dtype(DType::F64) * node.get_or("spatial_scale", 1.0)? - shift;
    let pixels = widened(x).movedim(1, -1).flatten_dims(0, 2).contiguous();
    let mut sampled = 0.0;
    let pool = |(&[left, top, right, bottom], &image): (&[f64; 4], &i64)| {
        ensure!((0..batch as i64).contains(&image), Index, "there is no image {image}");
        let [ys, of_ys] = down.taps(top, bottom)?.map(|taps| taps.unsqueeze(1).unsqueeze(3));
        let [xs, of_xs] = across.taps(left, right)?.map(|taps| taps.unsqueeze(1));
        let places = ((ys + image * rows as i64) * columns as i64 + xs).flatten_dims(2, 3);
        sampled += places.numel() as f64;
        check_steps(sampled, "samples in its boxes")?;
        let weights = (of_ys * of_xs).flatten_dims(2, 3).to_dtype(pixels.dtype());
        let taps = pixels.index_select(0, &places.flatten()).unflatten(0, places.shape());
        Ok(match mode {
            "avg" => (&weights * (4.0 / places.dims()[2] as f64))
                .unsqueeze(2)
                .matmul(&taps)
                .squeeze_dims(2),
            _ => (taps * weights.unsqueeze(3)).amax_dims(2, false),
        })
    };
    let pooled =
        corners.to_vec().as_chunks().0.iter().zip(&images).map(pool).collect::<Result<Vec<_>>>()?;
    Ok(Tensor::stack(&pooled, 0).movedim(-1, 1).to_dtype(x.dtype()))
}

/// The least and the greatest coordinate along each axis.
#[derive(Clone, Copy)]
struct Bounds([[f32; 2]; 2]);

impl Bounds {
    fn new(numbers: &[f32; 4], is_centred: bool) -> Self {
        Self([0, 1].map(|axis| match [numbers[axis], numbers[axis + 2]] {
            [centre, size] if is_centred => [centre - size / 2.0, centre + size / 2.0],
            [a, b] => [a.min(b), a.max(b)],
        }))
    }

    fn area(self) -> f32 {
        self.0.iter().map(|[low, high]| (high - low).max(0.0)).product()
    }

    /// The intersection over the union. It is NaN, which exceeds nothing, for two empty boxes.
    fn overlap(self, other: Self) -> f32 {
        let [own, others] = [self.0, other.0];
        let common = [0, 1]
            .map(|axis| [own[axis][0].max(others[axis][0]), own[axis][1].min(others[axis][1])]);
        let common = Self(common).area();
        common / (self.area() + other.area() - common)
    }
}

/// The most scores or coordinates, whose lists are no tensors and so have no other limit.
const MAX_NUMBERS: usize = 1 << 27;

/// For each image and class, the best boxes that no better one that is kept overlaps.
fn suppress(call: &mut Call) -> Result<Tensor> {
    let boxes = call.input(0)?;
    let scores = call.input(1)?;
    let &[batch, classes, count] = scores.dims() else {
        return Err(error!(Shape, "its scores must be [batch, classes, boxes]"));
    };
    ensure!(boxes.dims() == [batch, count, 4], Shape, "its boxes must be [{batch}, {count}, 4]");
    let size = boxes.numel().max(scores.numel());
    ensure!(size <= MAX_NUMBERS, Unsupported, "it has over {MAX_NUMBERS} scores or coordinates");
    let setting = |position| {
        Ok::<_, railgrad::Error>(call.list::<f64>(position)?.and_then(|list| list.first().copied()))
    };
    let most = setting(2)?.unwrap_or(0.0) as usize;
    let most_overlap = setting(3)?.unwrap_or(0.0) as f32;
    let least_score = setting(4)?.map(|least| least as f32);
    let is_centred = call.node.get_or("center_point_box", false)?;
    let boxes = boxes.to_vec::<f32>();
    let boxes = Vec::from_iter(boxes.as_chunks().0.iter().map(|own| Bounds::new(own, is_centred)));
    let mut chosen = Vec::new();
    let mut compared = 0.0;
    for (row, scores) in scores.to_vec::<f32>().chunks(count.max(1)).enumerate() {
        let image = row / classes;
        let boxes = &boxes[image * count..];
        let mut candidates = Vec::from_iter(
            (0..count).filter(|&nth| least_score.is_none_or(|least| scores[nth] > least)),
        );
        // Adding zero makes the two zeros equal.
        candidates.sort_by(|&a, &b| (scores[b] + 0.0).total_cmp(&(scores[a] + 0.0)));
        let mut kept: Vec<Bounds> = Vec::new();
        for nth in candidates {
            if kept.len() == most {
                break;
            }
            let rival = kept.iter().position(|better| better.overlap(boxes[nth]) > most_overlap);
            compared += rival.unwrap_or(kept.len()) as f64;
            check_steps(compared, "pairs of boxes to compare")?;
            if rival.is_none() {
                kept.push(boxes[nth]);
                chosen.extend([image, row % classes, nth].map(|index| index as i64));
            }
        }
    }
    let rows = chosen.len() / 3;
    Tensor::from_data(chosen, [rows, 3])
}

#[cfg(test)]
mod tests {
    use crate::testing::{Net, assert_near};
    use railgrad::Tensor;

    #[test]
    fn a_bin_is_the_mean_of_its_samples() {
        let mut net = Net::new();
        net.input("x", Tensor::arange(0.0, 32.0, 1.0).reshape([2, 1, 4, 4]))
            .weight("images", [1_i64]);
        net.input("boxes", [[0.0, 1.0, 4.0, 3.0]]).node("y = RoiAlign(x, boxes, images)");
        assert_near(&net.with("output_width", 2).y(), &Tensor::from([[[[22.5, 24.5]]]]));
        assert!(net.with("sampling_ratio", 1 << 40).refusal().contains("samples"));
    }

    #[test]
    fn a_box_gives_way_to_a_better_one_of_its_class() {
        let mut net = Net::new();
        net.input("boxes", [[[0.0, 0.0, 2.0, 2.0], [2.0, 2.1, 0.0, 0.1], [5.0, 5.0, 6.0, 6.0]]]);
        net.input("scores", [[[0.8, 0.9, 0.3], [0.7, 0.7, 0.1]]]).weight("most", 9_i64);
        net.weight("overlap", 0.5).weight("least", 0.2);
        let chosen = net.node("y = NonMaxSuppression(boxes, scores, most, overlap, least)").y();
        assert_eq!(chosen.to_vec::<i64>(), [0, 0, 1, 0, 0, 2, 0, 1, 0]);
    }
}
