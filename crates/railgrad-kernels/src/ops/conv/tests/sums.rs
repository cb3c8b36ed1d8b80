//! The three maps against a loop over every product. Whole numbers make every sum exact.

use crate::array::Array;
use crate::dtype::DType;
use crate::epilogue::{Activation, Epilogue};
use crate::ops::conv::geometry::Axes;
use crate::ops::conv::{Convolution, PackedFilters};
use crate::ops::copy;
use crate::ops::planes::CHANNELS_LAST;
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
    /// From prepacked filters, with the case's output as the residual, and a ReLU.
    fused: Vec<f64>,
}

impl Case {
    /// `sizes` are the batch, the groups, and the channels and filters of a group.
    fn new(rng: &mut Rng, dtype: DType, sizes: [usize; 4], slides: [Slide; 2]) -> Self {
        let [batch, groups, channels, filters] = sizes;
        let convolution = Convolution { slides: slides.into(), groups, is_masked: false };
        let weight = [groups * filters, channels, slides[0].window.taps, slides[1].window.taps];
        let input = convolution.input_dims(batch, &weight);
        let output = convolution.output_dims(batch, &weight);
        let mut whole = |dims: &[usize]| {
            let array = rng.array(DType::I8, dims, 4.0);
            let all = Array::from_buffer(array.buffer().clone(), &[array.buffer().len()]).unwrap();
            let array = copy::cast(&all, dtype).unwrap().with_layout(array.layout().clone());
            match dims.len() == 4 && rng.below(3) == 0 {
                true => copy::in_order(&array, dtype, CHANNELS_LAST.into_iter()).unwrap(),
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
            let slides = [convolution.slides.down, convolution.slides.across];
            let windows = slides.map(|slide| slide.window);
            let packed = PackedFilters::new(weight, windows, convolution.groups).unwrap();
            assert!(values::<f64>(&packed.unpack().unwrap()) == values::<f64>(weight));
            let epilogue = Epilogue {
                bias: Some(output_bias),
                residual: Some(output),
                activation: Some(Activation::Relu),
            };
            results.fused = values(&packed.forward(slides, input, epilogue).unwrap());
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
            Vec::from_iter((0..images.numel()).map(|at| bias[at / dims[2] / dims[3] % dims[1]]))
        };
        let mut dx = spread(&self.input_bias, &self.input);
        let mut dy = spread(&self.output_bias, &self.output);
        let mut dw = vec![0.0; w.len()];
        let Axes { down, across } = self.convolution.slides;
        let &[filters, channels, rows, cols] = self.weight.dims() else { unreachable!() };
        let position = |slide: Slide, output: usize, tap: usize| {
            let at = slide.start(output) + (tap * slide.window.dilation) as i64;
            usize::try_from(at).ok().filter(|&at| at < slide.input)
        };
        for at_y in 0..y.len() {
            let plane = at_y / across.output / down.output;
            let filter = plane % filters;
            let first_plane = plane / (filters / self.convolution.groups) * channels;
            for tap in 0..rows * cols {
                let row = position(down, at_y / across.output % down.output, tap / cols);
                let Some((row, col)) = row.zip(position(across, at_y % across.output, tap % cols))
                else {
                    continue;
                };
                for channel in 0..channels {
                    let at_x = ((first_plane + channel) * down.input + row) * across.input + col;
                    let at_w = (filter * channels + channel) * rows * cols + tap;
                    dx[at_x] += y[at_y] * w[at_w];
                    dy[at_y] += x[at_x] * w[at_w];
                    dw[at_w] += x[at_x] * y[at_y];
                }
            }
        }
        let mut results = Results { input: dx, output: dy, ..Results::default() };
        if self.input.dtype().is_float() {
            results.weight = dw;
            results.fused =
                results.output.iter().zip(y).map(|(sum, y)| (sum + y).max(0.0)).collect();
        }
        results
    }

    fn check(&self) {
        let expected = self.naive();
        let layouts = [&self.input, &self.output, &self.weight].map(Array::layout);
        let case = format!("{:?} on {layouts:?}", self.convolution);
        at_every_level(|| {
            let got = self.computed();
            assert!(got.input == expected.input, "the transpose of {case}");
            assert!(got.output == expected.output, "the forward pass of {case}");
            assert!(got.weight == expected.weight, "the gradient of the weights of {case}");
            assert!(got.fused == expected.fused, "the prepacked pass of {case}");
        });
    }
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

/// Sizes, the size of the image and the window, which between them cross every limit of a block.
const LARGE: [([usize; 4], [usize; 2], [usize; 4]); 14] = [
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
fn images_of_many_patches_match_the_naive_loop() {
    let mut rng = Rng::new(2);
    for (sizes, image, window) in LARGE {
        Case::new(&mut rng, DType::F32, sizes, image.map(|size| slide(size, window).unwrap()))
            .check();
    }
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
