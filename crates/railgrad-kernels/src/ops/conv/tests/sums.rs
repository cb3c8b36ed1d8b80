//! The three maps against a loop over every product. Whole numbers make every sum exact, except
//! in the schemes of Winograd that round their factors.

use crate::array::Array;
use crate::dtype::DType;
use crate::epilogue::{Activation, Epilogue};
use crate::ops::conv::algorithm::{Algorithm, Goal};
use crate::ops::conv::filters::FilterShape;
use crate::ops::conv::geometry::{Axes, Direction, channels_last};
use crate::ops::conv::winograd::Scheme;
use crate::ops::conv::{Convolution, PackedFilters};
use crate::ops::copy;
use crate::ops::window::{Slide, Window};
use crate::testing::{Rng, at_every_level, at_every_thread_count, values};

struct Case {
    convolution: Convolution,
    input: Array,
    output: Array,
    weight: Array,
    input_bias: Array,
    output_bias: Array,
}

/// Each of a case's arrays as it follows from the others. Integers have only the first two.
#[derive(Default, PartialEq)]
struct Results {
    input: Vec<f64>,
    output: Vec<f64>,
    weight: Vec<f64>,
    /// The first two from prepacked filters, with the case's own as the residual, and a ReLU.
    fused: [Vec<f64>; 2],
}

impl Case {
    /// `sizes` are the batch, the groups, and the channels and filters of a group.
    fn new<const AXES: usize>(
        rng: &mut Rng,
        dtype: DType,
        sizes: [usize; 4],
        slides: [Slide; AXES],
    ) -> Self {
        let [batch, groups, channels, filters] = sizes;
        let slides = Axes::of(&slides, Slide::UNIT);
        let convolution = Convolution { slides, groups, is_masked: false };
        let weight =
            slides.map(|slide| slide.window.taps).dims([groups * filters, channels], 2 + AXES);
        let input = convolution.input_dims(batch, &weight);
        let output = convolution.output_dims(batch, &weight);
        let mut whole = |dims: &[usize]| {
            let array = rng.array(DType::I8, dims, 4.0);
            let all = Array::from_buffer(array.buffer().clone(), &[array.buffer().len()]).unwrap();
            let array = copy::cast(&all, dtype).unwrap().with_layout(array.layout().clone());
            match dims.len() > 1 && rng.below(3) == 0 {
                true => copy::in_order(&array, dtype, channels_last(dims.len()).iter().copied())
                    .unwrap(),
                false => array,
            }
        };
        Self {
            convolution,
            input: whole(&input),
            output: whole(&output),
            weight: whole(&weight),
            input_bias: whole(&[input[1]]),
            output_bias: whole(&[output[1]]),
        }
    }

    fn can_be_packed(&self) -> bool {
        self.input.dtype().is_float() && self.input.rank() == 4
    }

    fn computed(&self) -> Results {
        let Self { convolution, input, output, weight, input_bias, output_bias } = self;
        let mut results = Results {
            input: values(&convolution.transposed(output, weight, Some(input_bias)).unwrap()),
            output: values(&convolution.forward(input, weight, Some(output_bias)).unwrap()),
            ..Results::default()
        };
        if input.dtype().is_float() {
            let channels_last = input.numel() % 2 == 0;
            results.weight =
                values(&convolution.weight_gradient(input, output, channels_last).unwrap());
        }
        if self.can_be_packed() {
            let slides = [Slide::UNIT, convolution.slides.down, convolution.slides.across];
            let windows = slides.map(|slide| slide.window);
            let passes = [(true, output, input, input_bias), (false, input, output, output_bias)];
            results.fused = passes.map(|(is_transposed, source, residual, bias)| {
                let groups = convolution.groups;
                let packed = PackedFilters::new(weight, windows, groups, is_transposed).unwrap();
                assert!(values::<f64>(&packed.unpack().unwrap()) == values::<f64>(weight));
                let activation = Some(Activation::Relu);
                let epilogue = Epilogue { bias: Some(bias), residual: Some(residual), activation };
                values(&packed.apply(slides, source, epilogue).unwrap())
            });
        }
        results
    }

    fn naive(&self) -> Results {
        let x = values::<f64>(&self.input);
        let y = values::<f64>(&self.output);
        let w = values::<f64>(&self.weight);
        let spread = |bias: &Array, images: &Array| {
            let bias = values::<f64>(bias);
            let dims = images.dims();
            let pixels: usize = dims[2..].iter().product();
            Vec::from_iter((0..images.numel()).map(|at| bias[at / pixels % dims[1]]))
        };
        let mut dx = spread(&self.input_bias, &self.input);
        let mut dy = spread(&self.output_bias, &self.output);
        let mut dw = vec![0.0; w.len()];
        let slides = self.convolution.slides;
        let Axes { deep, down, across } = slides;
        let &[filters, channels, ..] = self.weight.dims() else { unreachable!() };
        let inputs = slides.map(|slide| slide.input);
        let outputs = slides.map(|slide| slide.output);
        let taps = slides.map(|slide| slide.window.taps);
        let position = |slide: Slide, output: usize, tap: usize| {
            let at = slide.start(output) + (tap * slide.window.dilation) as i64;
            usize::try_from(at).ok().filter(|&at| at < slide.input)
        };
        for at_y in 0..y.len() {
            let plane = at_y / outputs.volume();
            let filter = plane % filters;
            let first_plane = plane / (filters / self.convolution.groups) * channels;
            for tap in 0..taps.volume() {
                let layer = position(deep, at_y / outputs.area() % deep.output, tap / taps.area());
                let row = position(
                    down,
                    at_y / across.output % down.output,
                    tap / taps.across % taps.down,
                );
                let col = position(across, at_y % across.output, tap % taps.across);
                let (Some(layer), Some(row), Some(col)) = (layer, row, col) else { continue };
                let pixel = layer * inputs.area() + row * inputs.across + col;
                for channel in 0..channels {
                    let at_x = (first_plane + channel) * inputs.volume() + pixel;
                    let at_w = (filter * channels + channel) * taps.volume() + tap;
                    dx[at_x] += y[at_y] * w[at_w];
                    dy[at_y] += x[at_x] * w[at_w];
                    dw[at_w] += x[at_x] * y[at_y];
                }
            }
        }
        let mut results = Results { input: dx, output: dy, ..Results::default() };
        if self.input.dtype().is_float() {
            results.weight = dw;
        }
        if self.can_be_packed() {
            results.fused = [(&results.input, x), (&results.output, y)].map(|(sums, residual)| {
                sums.iter().zip(residual).map(|(sum, other)| (sum + other).max(0.0)).collect()
            });
        }
        results
    }

    /// Those of the transpose, the forward pass, the gradient of the weights, and the first two prepacked.
    fn algorithms(&self) -> [Algorithm; 5] {
        let Self { convolution, input, output, weight, .. } = self;
        [
            (Goal::Images(Direction::Transposed), output, Direction::Transposed),
            (Goal::Images(Direction::Forward), input, Direction::Forward),
            (Goal::WeightGradient(output), input, Direction::Forward),
            (Goal::Prepacked(Direction::Transposed), output, Direction::Transposed),
            (Goal::Prepacked(Direction::Forward), input, Direction::Forward),
        ]
        .map(|(goal, source, direction)| {
            let shape = FilterShape::new(weight.dims(), convolution.groups, direction);
            convolution.problem(goal, source, shape).algorithm().unwrap()
        })
    }

    fn check(&self) {
        let expected = self.naive();
        let layouts = [&self.input, &self.output, &self.weight].map(Array::layout);
        let case = format!("{:?} on {layouts:?}", self.convolution);
        at_every_level(|| {
            let got = self.computed();
            let [transposed, forward, gradient, prepacked @ ..] = self.algorithms();
            assert!(agree(transposed, &got.input, &expected.input), "the transpose of {case}");
            assert!(agree(forward, &got.output, &expected.output), "the forward pass of {case}");
            assert!(
                agree(gradient, &got.weight, &expected.weight),
                "the gradient of the weights of {case}"
            );
            for (nth, algorithm) in prepacked.into_iter().enumerate() {
                let agrees = agree(algorithm, &got.fused[nth], &expected.fused[nth]);
                assert!(agrees, "the prepacked pass {nth} of {case}");
            }
        });
    }
}

/// Those schemes may be off by a small part of the 1 that any wrong product would add.
fn agree(algorithm: Algorithm, got: &[f64], expected: &[f64]) -> bool {
    let is_exact = matches!(algorithm.scheme(), None | Some(Scheme::F2x2Of3x3 | Scheme::F1x2Of1x3));
    let slack = if is_exact { 0.0 } else { 0.01 };
    got.len() == expected.len()
        && got.iter().zip(expected).all(|(got, sum)| got == sum || (got - sum).abs() <= slack)
}

fn slide(input: usize, [taps, stride, padding, dilation]: [usize; 4]) -> Option<Slide> {
    Window { taps, stride, padding, dilation }.over(input, false).ok()
}

#[test]
fn any_window_on_any_layout_matches_the_naive_loop() {
    let mut rng = Rng::new(1);
    for _ in 0..400 {
        let slides = [0, 1].map(|_| {
            let choices: [&[usize]; 4] = [
                &[1, 1, 2, 3, 3, 4],
                &[1, 1, 1, 2, 2, 3, 6],
                &[0, 0, 1, 1, 2, 7],
                &[1, 1, 1, 2, 4],
            ];
            slide(rng.pick(&[1, 2, 3, 5, 6, 9, 17]), choices.map(|choices| rng.pick(choices)))
        });
        let [Some(down), Some(across)] = slides else { continue };
        let sizes = match rng.below(3) {
            0 => [rng.below(4), rng.pick(&[2, 7, 16, 35, 64]), 1, rng.pick(&[1, 1, 2])],
            _ => [
                rng.below(4),
                rng.pick(&[1, 1, 2, 3]),
                rng.pick(&[0, 1, 3, 16, 21]),
                rng.pick(&[1, 5, 16, 40, 67]),
            ],
        };
        let dtype = rng.pick(&[DType::F32, DType::F32, DType::F64, DType::I32]);
        Case::new(&mut rng, dtype, sizes, [down, across]).check();
    }
}

#[test]
fn few_filters_on_wide_images_match_the_naive_loop() {
    let mut rng = Rng::new(6);
    for _ in 0..120 {
        let slides = [&[1, 1, 2, 3][..], &[1]].map(|strides| {
            let choices: [&[usize]; 4] =
                [&[1, 2, 3, 3, 5, 7], strides, &[0, 1, 2, 20], &[1, 1, 2, 3]];
            slide(rng.pick(&[8, 15, 16, 21, 34]), choices.map(|choices| rng.pick(choices)))
        });
        let [Some(down), Some(across)] = slides else { continue };
        let sizes = [2, rng.pick(&[1, 3]), rng.pick(&[1, 1, 2]), rng.pick(&[1, 1, 2])];
        let dtype = rng.pick(&[DType::F32, DType::F32, DType::F64]);
        Case::new(&mut rng, dtype, sizes, [down, across]).check();
    }
}

#[test]
fn square_depthwise_filters_match_the_naive_loop() {
    let mut rng = Rng::new(7);
    for _ in 0..80 {
        let taps = rng.pick(&[3, 3, 5, 7]);
        let step = rng.pick(&[1, 1, 2]);
        let padding = rng.pick(&[0, 1, 1, 3]);
        let down = slide(rng.pick(&[16, 23, 70]), [taps, step, padding, step]);
        let across = slide(rng.pick(&[13, 15, 28, 90]), [taps, 1, padding, rng.pick(&[1, 1, 2])]);
        let dtype = rng.pick(&[DType::F32, DType::F64]);
        let sizes = [2, 3, 1, 1];
        Case::new(&mut rng, dtype, sizes, [down.unwrap(), across.unwrap()]).check();
    }
}

#[test]
fn depthwise_filters_on_many_channels_last_match_the_naive_loop() {
    let mut rng = Rng::new(11);
    for round in 0..60 {
        let [taps, stride] = [[3, 1], [3, 2], [5, 1], [5, 2], [7, 1]][round % 5];
        let choices: [&[usize]; 4] = [&[1, 2, taps], &[1, 2], &[0, 1, 9], &[1, 1, 2]];
        let down = slide(rng.pick(&[1, 7, 15]), choices.map(|choices| rng.pick(choices)));
        let across = slide(rng.pick(&[2, 7, 16, 45]), [taps, stride, rng.pick(&[0, 2, 3, 40]), 1]);
        let (Some(down), Some(across)) = (down, across) else { continue };
        let sizes = [rng.pick(&[1, 2]), rng.pick(&[16, 21, 72]), 1, 1];
        let mut case = Case::new(&mut rng, DType::F32, sizes, [down, across]);
        for images in [&mut case.input, &mut case.output] {
            *images = copy::in_order(images, DType::F32, channels_last(4).iter().copied()).unwrap();
        }
        case.check();
    }
}

#[test]
fn windows_that_winograd_fits_match_the_naive_loop() {
    let mut rng = Rng::new(10);
    for round in 0..30 {
        let [taps, stride, dilation] =
            [[3, 1, 1], [4, 2, 1], [3, 1, 2], [6, 2, 1], [5, 2, 1], [3, 2, 1]][round % 6];
        let is_signal = round / 6 % 3 == 0;
        let sizes: &[usize] = if is_signal { &[47, 90, 301] } else { &[7, 8, 15, 16, 18] };
        let [down, across] =
            [0, 1].map(|_| slide(rng.pick(sizes), [taps, stride, rng.below(3), dilation]).unwrap());
        let sizes = [
            rng.pick(&[2, 5]),
            rng.pick(&[1, 1, 1, 2]),
            rng.pick(&[3, 32, 37, 48]),
            rng.pick(&[32, 41]),
        ];
        let slides = [if is_signal { Slide::UNIT } else { down }, across];
        Case::new(&mut rng, DType::F32, sizes, slides).check();
    }
}

/// Sizes, the size of the image and the window, which between them cross every limit of a block.
const LARGE: [([usize; 4], [usize; 2], [usize; 4]); 18] = [
    ([5, 1, 64, 64], [32, 31], [3, 2, 1, 1]),
    ([3, 1, 40, 70], [16, 16], [4, 2, 1, 1]),
    ([4, 1, 140, 135], [4, 4], [3, 1, 1, 1]),
    ([3, 1, 20, 30], [4, 4], [4, 1, 0, 1]),
    ([2, 2, 6, 2], [40, 90], [3, 1, 2, 2]),
    ([1, 1, 70, 130], [13, 12], [3, 1, 1, 1]),
    ([2, 1, 5, 9], [37, 150], [3, 1, 1, 1]),
    ([1, 1, 135, 70], [5, 6], [3, 1, 1, 1]),
    ([3, 1, 128, 20], [21, 13], [3, 2, 1, 1]),
    ([9, 1, 33, 70], [13, 11], [3, 1, 1, 1]),
    ([1, 1, 128, 32], [19, 40], [3, 1, 0, 1]),
    ([2, 2, 32, 32], [18, 18], [3, 1, 2, 1]),
    ([3, 1, 700, 16], [12, 12], [1, 1, 0, 1]),
    ([5, 128, 1, 1], [17, 20], [3, 1, 1, 1]),
    ([1, 1, 270, 70], [7, 7], [3, 1, 1, 1]),
    ([2, 1, 9, 300], [16, 17], [1, 1, 0, 1]),
    ([1, 2, 25, 26], [25, 26], [6, 2, 2, 1]),
    ([2, 3, 1, 1], [45, 70], [5, 1, 2, 1]),
];

#[test]
fn large_images_and_signals_match_the_naive_loop_in_every_scheme_and_in_col2im() {
    let mut rng = Rng::new(2);
    let images =
        LARGE.map(|(sizes, image, window)| (sizes, image.map(|size| slide(size, window).unwrap())));
    let signals = [[3, 1], [3, 3], [5, 1], [5, 2], [7, 1], [7, 5]].map(|[taps, step]| {
        ([2, 1, 96, 70], [Slide::UNIT, slide(155, [taps, 1, 2, step]).unwrap()])
    });
    let mut unseen = Vec::from(Scheme::ALL.map(Algorithm::Winograd));
    unseen.push(Algorithm::Col2Im);
    for (sizes, slides) in images.into_iter().chain(signals) {
        let case = Case::new(&mut rng, DType::F32, sizes, slides);
        case.check();
        unseen.retain(|algorithm| !case.algorithms().contains(algorithm));
    }
    assert_eq!(unseen, []);
}

#[test]
fn rounding_does_not_depend_on_the_thread_count() {
    let mut rng = Rng::new(3);
    for (sizes, image, window) in LARGE {
        let mut case =
            Case::new(&mut rng, DType::F32, sizes, image.map(|size| slide(size, window).unwrap()));
        for array in [&mut case.input, &mut case.output, &mut case.weight] {
            *array = rng.contiguous(DType::F32, array.dims(), 1.0);
        }
        at_every_thread_count(|| case.computed());
    }
}

#[test]
fn an_infinity_spreads_only_to_the_sums_that_it_is_in() {
    let mut rng = Rng::new(5);
    let slides = [slide(12, [3, 1, 0, 1]).unwrap(); 2];
    let mut case = Case::new(&mut rng, DType::F32, [2, 1, 32, 32], slides);
    for array in [&mut case.input, &mut case.output, &mut case.weight] {
        *array = copy::full(array.dims(), 1.into(), DType::F32).unwrap();
    }
    case.input.as_mut_slice().unwrap()[5 * 12 + 6] = f32::INFINITY;
    case.check();
}

#[test]
fn wide_gaps_in_a_window_take_no_memory() {
    let slides = [[3, 1, 1 << 29, 1 << 29], [2, 1 << 30, 1 << 30, 1]];
    let slides = slides.map(|window| slide(4, window).unwrap());
    Case::new(&mut Rng::new(4), DType::F32, [1, 1, 2, 2], slides).check();
}

#[test]
fn any_window_on_volumes_matches_the_naive_loop() {
    let mut rng = Rng::new(8);
    for _ in 0..300 {
        let slides = [&[1, 2, 3, 5][..], &[1, 3, 7], &[1, 4, 9, 17]].map(|sizes| {
            let choices: [&[usize]; 4] =
                [&[1, 1, 2, 3], &[1, 1, 1, 2, 3], &[0, 0, 1, 3], &[1, 1, 2]];
            slide(rng.pick(sizes), choices.map(|choices| rng.pick(choices)))
        });
        let [Some(deep), Some(down), Some(across)] = slides else { continue };
        let sizes = match rng.below(3) {
            0 => [rng.below(3), rng.pick(&[2, 19]), 1, 1],
            _ => {
                [rng.below(3), rng.pick(&[1, 1, 2]), rng.pick(&[0, 1, 3, 8]), rng.pick(&[1, 2, 17])]
            }
        };
        let dtype = rng.pick(&[DType::F32, DType::F32, DType::F64, DType::I32]);
        Case::new(&mut rng, dtype, sizes, [deep, down, across]).check();
    }
}

/// As a row of [`LARGE`], with a window along the depth and another in each layer.
type Volume = ([usize; 4], [usize; 3], [[usize; 4]; 2]);

const VOLUMES: [Volume; 12] = [
    ([2, 1, 32, 64], [6, 16, 32], [[3, 2, 1, 1], [3, 2, 1, 1]]),
    ([2, 3, 1, 1], [4, 15, 19], [[3, 1, 1, 1], [3, 1, 1, 1]]),
    ([1, 1, 41, 24], [5, 9, 10], [[3, 1, 1, 1], [3, 1, 1, 1]]),
    ([3, 1, 24, 25], [2, 6, 5], [[2, 1, 1, 1], [3, 1, 1, 1]]),
    ([1, 2, 24, 24], [4, 8, 8], [[1, 1, 0, 1], [3, 1, 1, 1]]),
    ([1, 1, 24, 24], [7, 8, 8], [[4, 2, 1, 1], [3, 1, 1, 1]]),
    ([2, 1, 49, 9], [7, 9, 8], [[3, 2, 1, 1], [3, 2, 1, 1]]),
    ([1, 1, 1, 9], [9, 13, 21], [[3, 1, 1, 1], [3, 1, 1, 1]]),
    ([2, 3, 1, 1], [4, 15, 18], [[3, 1, 2, 2], [3, 1, 1, 1]]),
    ([2, 3, 1, 1], [3, 15, 18], [[1, 1, 0, 1], [3, 1, 1, 1]]),
    ([2, 1, 5, 7], [4, 8, 9], [[1, 1, 0, 1], [1, 1, 0, 1]]),
    ([1, 1, 2, 2], [4, 3, 3], [[3, 1, 1 << 29, 1 << 29], [2, 1 << 30, 1 << 30, 1]]),
];

#[test]
fn volumes_of_many_patches_match_the_naive_loop_at_any_thread_count() {
    let mut rng = Rng::new(9);
    for (sizes, volume, windows) in VOLUMES {
        let slides = [0, 1, 2].map(|axis| slide(volume[axis], windows[axis.min(1)]).unwrap());
        let mut case = Case::new(&mut rng, DType::F32, sizes, slides);
        case.check();
        for array in [&mut case.input, &mut case.output, &mut case.weight] {
            *array = rng.contiguous(DType::F32, array.dims(), 1.0);
        }
        at_every_thread_count(|| case.computed());
    }
}
