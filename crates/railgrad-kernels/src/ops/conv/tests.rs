//! The three kernels against a loop over every product. Whole numbers make every sum exact.

use super::*;
use crate::ops::window::Window;
use crate::testing::{Rng, at_every_level, at_every_thread_count, values};

struct Case {
    convolution: Convolution,
    /// The input, the output and the weight.
    arrays: [Array; 3],
    /// Those for the input and for the output.
    biases: [Array; 2],
}

impl Case {
    /// `sizes` are the batch, the groups, and the channels and filters of a group.
    fn new(rng: &mut Rng, dtype: DType, sizes: [usize; 4], slides: [Slide; 2]) -> Self {
        let [batch, groups, channels, filters] = sizes;
        let convolution = Convolution { slides, groups, is_masked: false };
        let weight = [groups * filters, channels, slides[0].window.taps, slides[1].window.taps];
        let [input, output] = convolution.images(batch, &weight);
        let mut whole = |dims: &[usize]| {
            let array = rng.array(DType::I8, dims, 4.0);
            let all = Array::from_buffer(array.buffer().clone(), &[array.buffer().len()]).unwrap();
            let array = copy::cast(&all, dtype).unwrap().with_layout(array.layout().clone());
            match dims.len() == 4 && rng.below(3) == 0 {
                true => copy::in_order(&array, dtype, CHANNELS_LAST.into_iter()).unwrap(),
                false => array,
            }
        };
        let arrays = [input, output, weight].map(|dims| whole(&dims));
        Self { convolution, arrays, biases: [input, output].map(|dims| whole(&[dims[1]])) }
    }

    /// Each of the three arrays, as it follows from the other two.
    fn computed(&self) -> Vec<Vec<f64>> {
        let Self { convolution, arrays: [input, output, weight], biases } = self;
        let mut results = vec![
            convolution.transposed(output, weight, Some(&biases[0])),
            convolution.forward(input, weight, Some(&biases[1])),
        ];
        if input.dtype().is_float() {
            results.push(convolution.weight_gradient(input, output, input.numel() % 2 == 0));
        }
        results.into_iter().map(|result| values(&result.unwrap())).collect()
    }

    fn naive(&self) -> [Vec<f64>; 3] {
        let [x, y, w] = self.arrays.each_ref().map(values::<f64>);
        let [mut dx, mut dy] = [0, 1].map(|side| {
            let (bias, dims) = (values::<f64>(&self.biases[side]), self.arrays[side].dims());
            (0..self.arrays[side].numel())
                .map(|at| bias[at / dims[2] / dims[3] % dims[1]])
                .collect::<Vec<_>>()
        });
        let (mut dw, [down, across]) = (vec![0.0; w.len()], self.convolution.slides);
        let &[filters, channels, rows, cols] = self.arrays[2].dims() else { unreachable!() };
        let position = |slide: Slide, output: usize, tap: usize| {
            let at = slide.start(output) + (tap * slide.window.dilation) as i64;
            usize::try_from(at).ok().filter(|&at| at < slide.input)
        };
        for at_y in 0..y.len() {
            let (plane, groups) = (at_y / across.output / down.output, self.convolution.groups);
            let (filter, first_plane) = (plane % filters, plane / (filters / groups) * channels);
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
        [dx, dy, dw]
    }

    fn check(&self) {
        let expected = self.naive();
        at_every_level(|| {
            for (nth, (got, expected)) in self.computed().iter().zip(&expected).enumerate() {
                let layouts = self.arrays.each_ref().map(Array::layout);
                assert!(got == expected, "result {nth} of {:?} on {layouts:?}", self.convolution);
            }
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
        let (step, padding) = (rng.pick(&[1, 1, 2]), rng.pick(&[0, 1, 1, 3]));
        let down = slide(rng.pick(&[16, 23, 70]), [taps, step, padding, step]);
        let across = slide(rng.pick(&[13, 15, 28, 90]), [taps, 1, padding, rng.pick(&[1, 1, 2])]);
        let (dtype, sizes) = (rng.pick(&[DType::F32, DType::F64]), [2, 3, 1, 1]);
        Case::new(&mut rng, dtype, sizes, [down.unwrap(), across.unwrap()]).check();
    }
}

/// Sizes, the size of the image and the window, which between them cross every limit of a block.
const LARGE: [([usize; 4], [usize; 2], [usize; 4]); 11] = [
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
        case.arrays = case.arrays.map(|array| rng.contiguous(DType::F32, array.dims(), 1.0));
        at_every_thread_count(|| case.computed());
    }
}

#[test]
fn an_infinity_spreads_only_to_the_sums_that_it_is_in() {
    let (mut rng, slides) = (Rng::new(5), [slide(12, [3, 1, 0, 1]).unwrap(); 2]);
    let mut case = Case::new(&mut rng, DType::F32, [2, 1, 32, 32], slides);
    for (nth, array) in case.arrays.iter_mut().enumerate() {
        *array = copy::full(array.dims(), 1.into(), DType::F32).unwrap();
        if nth == 0 {
            array.as_mut_slice().unwrap()[5 * 12 + 6] = f32::INFINITY;
        }
    }
    case.check();
}

#[test]
fn wide_gaps_in_a_window_take_no_memory() {
    let slides = [[3, 1, 1 << 29, 1 << 29], [2, 1 << 30, 1 << 30, 1]];
    let slides = slides.map(|window| slide(4, window).unwrap());
    Case::new(&mut Rng::new(4), DType::F32, [1, 1, 2, 2], slides).check();
}
