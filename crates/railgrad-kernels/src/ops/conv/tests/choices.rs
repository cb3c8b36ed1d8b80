//! From shapes to the algorithm, for vectors of eight lanes.

use crate::array::Array;
use crate::dtype::DType;
use crate::ops::conv::algorithm::Algorithm::{self, *};
use crate::ops::conv::algorithm::{Goal, Problem, choose};
use crate::ops::conv::filters::FilterShape;
use crate::ops::conv::geometry::{Axes, Direction};
use crate::ops::conv::winograd::Scheme;
use crate::ops::copy;
use crate::ops::planes::{CHANNELS_LAST, ROW_MAJOR};
use crate::ops::window::{Slide, Window};

/// One square image, and square filters that are padded to keep its size.
#[derive(Clone, Copy, Debug)]
struct Layer {
    size: usize,
    channels: usize,
    filters: usize,
    groups: usize,
    taps: usize,
    stride: usize,
    order: [usize; 4],
    dtype: DType,
    is_masked: bool,
    is_low_contrast: bool,
}

const PLAIN: Layer = Layer {
    size: 28,
    channels: 64,
    filters: 64,
    groups: 1,
    taps: 3,
    stride: 1,
    order: CHANNELS_LAST,
    dtype: DType::F32,
    is_masked: false,
    is_low_contrast: true,
};
const POINTWISE: Layer = Layer { taps: 1, filters: 128, ..PLAIN };
const DEPTHWISE: Layer = Layer { groups: 64, ..PLAIN };

/// The choices for the forward pass, the same prepacked, the transpose and the weights' gradient.
fn choices(layer: Layer) -> [Algorithm; 4] {
    let Layer { size, channels, filters, groups, taps, stride, order, dtype, is_masked, .. } =
        layer;
    let window = Window { taps, stride, padding: (taps - 1) / 2, dilation: 1 };
    let slide = window.over(size, false).unwrap();
    let images = |channels: usize, size: usize| {
        let zeros = copy::full(&[1, channels, size, size], 0.into(), dtype).unwrap();
        copy::in_order(&zeros, dtype, order.into_iter()).unwrap()
    };
    let input = images(channels, size);
    let output = images(filters, slide.output);
    let choice = |goal, source: &Array, direction| {
        let shape = FilterShape::new(&[filters, channels / groups, taps, taps], groups, direction);
        let slides = Axes { deep: Slide::UNIT, down: slide, across: slide };
        choose(&Problem { goal, source, slides, shape, is_masked, lanes: 8 }, layer.is_low_contrast)
    };
    [
        choice(Goal::Images(Direction::Forward), &input, Direction::Forward),
        choice(Goal::Prepacked(Direction::Forward), &input, Direction::Forward),
        choice(Goal::Images(Direction::Transposed), &output, Direction::Transposed),
        choice(Goal::WeightGradient(&output), &input, Direction::Forward),
    ]
}

#[test]
fn each_shape_gets_its_algorithm() {
    let nchw = |layer| Layer { order: ROW_MAJOR, ..layer };
    let narrow = Winograd(Scheme::F2x2Of3x3);
    let wide = Winograd(Scheme::F4x4Of3x3);
    let phased = Winograd(Scheme::F4x4Of2x2);
    let table = [
        (PLAIN, [wide; 4]),
        (nchw(PLAIN), [wide; 4]),
        (Layer { dtype: DType::BF16, ..PLAIN }, [wide; 4]),
        (Layer { groups: 2, ..PLAIN }, [narrow, narrow, narrow, wide]),
        (Layer { is_low_contrast: false, ..PLAIN }, [narrow, narrow, narrow, wide]),
        (Layer { size: 32, taps: 4, stride: 2, ..PLAIN }, [phased; 4]),
        (Layer { size: 7, ..PLAIN }, [ImplicitGemm, narrow, ImplicitGemm, ImplicitGemm]),
        (Layer { size: 4, ..PLAIN }, [ImplicitGemm; 4]),
        (Layer { is_masked: true, ..PLAIN }, [ImplicitGemm; 4]),
        (Layer { dtype: DType::F64, ..PLAIN }, [ImplicitGemm; 4]),
        (Layer { groups: 4, ..PLAIN }, [ImplicitGemm; 4]),
        (Layer { stride: 2, ..PLAIN }, [ImplicitGemm; 4]),
        (Layer { taps: 6, stride: 2, ..PLAIN }, [wide; 4]),
        (
            nchw(Layer { channels: 3, taps: 7, stride: 2, ..PLAIN }),
            [ImplicitGemm, ImplicitGemm, Col2Im, ImplicitGemm],
        ),
        (Layer { filters: 2, ..PLAIN }, [DirectNchw, DirectNchw, ImplicitGemm, ImplicitGemm]),
        (Layer { filters: 2, dtype: DType::I32, ..PLAIN }, [ImplicitGemm; 4]),
        (POINTWISE, [PointwiseNhwc; 4]),
        (nchw(POINTWISE), [PointwiseNchw, PointwiseNhwc, PointwiseNchw, ImplicitGemm]),
        (
            nchw(Layer { filters: 8, ..POINTWISE }),
            [PointwiseNchw, PointwiseNchw, PointwiseNchw, ImplicitGemm],
        ),
        (
            nchw(Layer { size: 7, ..POINTWISE }),
            [ImplicitGemm, PointwiseNhwc, ImplicitGemm, ImplicitGemm],
        ),
        (Layer { stride: 2, ..POINTWISE }, [ImplicitGemm; 4]),
        (DEPTHWISE, [DepthwiseNhwc; 4]),
        (nchw(DEPTHWISE), [DirectNchw, DirectNchw, DirectNchw, DepthwiseNhwc]),
        (nchw(Layer { size: 4, ..DEPTHWISE }), [DepthwiseNhwc; 4]),
        (nchw(Layer { stride: 2, ..DEPTHWISE }), [DepthwiseNhwc; 4]),
    ];
    for (layer, expected) in table {
        assert_eq!(choices(layer), expected, "{layer:?}");
    }
}
