//! Shapes that were empty, unchecked or too large to count.

use crate::counting;
use crate::panics::{outcome_of, panic_of};
use railgrad::prelude::*;
use railgrad::{TensorView, TensorViewMut};
use std::iter::repeat_n;

/// Checks that each call panics at its own line, and says `$cause`.
macro_rules! refused {
    ($cause:expr; $($call:expr),+ $(,)?) => {$(
        let message = panic_of(|| $call);
        assert!(message.contains($cause), "{}: {message}", stringify!($call));
    )+};
}

#[test]
fn reshape_follows_the_logical_order() {
    let x = Tensor::arange(0.0, 8, 1).reshape([2, 2, 2]).permute([2, 1, 0]);
    for flat in [x.reshape(8), x.view(8), x.flatten()] {
        assert_eq!(flat.data(), [0.0, 4.0, 2.0, 6.0, 1.0, 5.0, 3.0, 7.0]);
    }
}

#[test]
fn every_reader_follows_the_strides() {
    let cases = [
        (counting([2, 3]).t(), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]),
        (counting([3, 2, 2]).select(2, 1), [2.0, 4.0, 6.0, 8.0, 10.0, 12.0]),
    ];
    for (x, expected) in cases {
        let readings = [
            x.data().to_vec(),
            x.to_vec(),
            x.clone().into_vec(),
            x.clone().data_mut().to_vec(),
            x.iter_values().collect(),
            x.iter_elements().map(|element| element.value()).collect(),
            x.iter().flat_map(Tensor::into_vec).collect(),
            x.chunks(4).flat_map(Tensor::into_vec).collect(),
            x.windows_step(3, 3).flat_map(Tensor::into_vec).collect(),
            x.as_view::<f32>().unwrap().to_vec(),
            x.map(|value: f32| value).into_vec(),
            (0..6).map(|i| x.get(&[i / 2, i % 2])).collect(),
        ];
        assert_eq!(readings, [expected; 12]);
        assert_eq!(x.to_string(), x.contiguous().to_string());
    }
}

#[test]
fn empty_and_0d_tensors_have_their_shapes() {
    let ones = Tensor::ones;
    assert_eq!(Tensor::cat(&[ones([2, 3]), ones([2, 0])], 1).dims(), [2, 3]);
    assert_eq!((ones([2, 0]) + ones([2, 1])).dims(), [2, 0]);
    assert_eq!(ones([1, 1]).squeeze().rank(), 0);
}

#[test]
fn every_constructor_checks_its_data_against_its_shape() {
    let x = counting([4]);
    for dims in [&[2, 2, 2][..], &[3], &[0], &[]] {
        refused!(&format!("{dims:?}");
            x.view(dims),
            x.reshape(dims),
            Tensor::from_slice(x.data(), dims).unwrap(),
            Tensor::from_vec(x.to_vec::<f32>(), dims).unwrap(),
            Tensor::from_data(x.to_vec::<u16>(), dims).unwrap(),
            x.iter_values().collect_shape(dims),
            x.iter_elements().collect_shape(dims),
            x.chunks(3).map(|chunk| chunk * 2).collect_shape(dims),
        );
    }
    refused!("[2, 2, 2]";
        TensorView::new(x.data(), [2, 2, 2], [4, 2, 1], 0),
        TensorViewMut::new(&mut [0; 4], [2, 2, 2], [4, 2, 1], 0).len(),
    );
}

#[test]
fn nothing_is_collected_past_the_shape() {
    for tracked in [false, true] {
        let mut piece = Tensor::ones([1000]);
        piece.set_requires_grad(tracked);
        refused!("shape [4] holds 4 elements, but got";
            repeat_n(&piece, 1000).collect_shape([4]),
            repeat_n(1.0, 1_000_000).collect_shape([4]),
        );
    }
}

/// A count of 2⁶⁴ wraps to 0, and one of 2⁶² elements has 2⁶⁴ bytes. Either must be refused at the
/// caller's line: arithmetic that overflows inside the library would wrap in a release build.
#[test]
#[cfg(target_pointer_width = "64")]
fn no_count_of_elements_or_bytes_wraps() {
    use railgrad::nn::{ConvOptions, InterpolateOptions};

    fn long(len: usize) -> Tensor {
        Tensor::ones([]).expand([len])
    }

    fn pixel() -> Tensor {
        Tensor::ones([1; 4])
    }

    let calls: &[fn(usize) -> Tensor] = &[
        |n| Tensor::zeros([n, n]),
        |n| Tensor::ones([n, n]),
        |n| Tensor::full([n, n], 1),
        |n| Tensor::new([n, n]),
        |n| Tensor::eye(n),
        |n| Tensor::rand([n, n]),
        |n| Tensor::randn([n, n]),
        |n| Tensor::uniform(0.0, 1.0, [n, n]),
        |n| Tensor::normal(0.0, 1.0, [n, n]),
        |n| Tensor::randint(0, 2, [n, n]),
        |n| Tensor::randperm(n.saturating_mul(n)),
        |n| Tensor::arange(0.0, n, 1.0 / n as f64),
        |n| Tensor::linspace(0, 1, n.saturating_mul(n)),
        |n| Tensor::from_slice::<f32>(&[], [n, n]).unwrap(),
        |n| Tensor::from_vec::<f32>(vec![], [n, n]).unwrap(),
        |n| Tensor::from_data::<f32>(vec![], [n, n]).unwrap(),
        |n| TensorView::new(&[1f32], [n, n], [0, 0], 0).to_tensor(),
        |n| TensorView::new(&[1f32], [n + 1], [n], 0).to_tensor(),
        |n| repeat_n(1.0, 0).collect_shape([n, n]),
        |n| Tensor::ones([0]).reshape([n, n]),
        |n| pixel().expand([1, 1, n, n]).contiguous(),
        |n| pixel().repeat([1, 1, n, n]).contiguous(),
        |n| long(n).repeat([n]).contiguous(),
        |n| long(n).repeat_interleave(n).contiguous(),
        |n| long(2).repeat_interleave(Tensor::full([2], n.saturating_mul(n / 4)) * 2),
        |n| long(n).diag(0),
        |n| long(1).diag(n),
        |n| long(n).outer(&long(n)),
        |n| long(n).unsqueeze(1) + long(n),
        |n| long(n).unsqueeze(1).matmul(&long(n).unsqueeze(0)),
        |n| Tensor::einsum("i,j", &[long(n), long(n)]),
        |n| long(n.saturating_mul(2)).unfold(0, n, 1).contiguous(),
        |n| Tensor::cat(&vec![long(n.saturating_mul(n / 4)); 4], 0),
        |n| Tensor::stack(&vec![long(n.saturating_mul(n / 4)); 4], 0),
        |n| Tensor::from([0, 1, 0, 1]).one_hot(n.saturating_mul(n / 4)),
        |n| Tensor::ones([4, 1]).multinomial(n.saturating_mul(n / 4), true),
        |n| pixel().pad([n - 1, 0, n - 1, 0]),
        |n| pixel().interpolate([n, n]),
        |n| pixel().interpolate_with(InterpolateOptions::new().scale_factor(n as f64)),
        |n| pixel().adaptive_avg_pool2d([n, n]),
        |n| pixel().conv2d_with(&pixel(), None, ConvOptions::new().padding(n)),
        |n| {
            Tensor::ones([1, 1, 2, 2]).conv_transpose2d_with(
                &pixel(),
                None,
                ConvOptions::new().stride(n),
            )
        },
        |n| nn::Linear::new(n, n).weight.get(),
        |n| nn::Embedding::new(n, n).weight.get(),
        |n| nn::Conv2d::new(1, 1, n).weight.get(),
        |n| nn::LayerNorm::new(n.saturating_mul(n)).parameters()[0].get(),
        |n| nn::Lstm::new(n, n).parameters()[0].get(),
        |n| nn::Gru::new(n, n).parameters()[0].get(),
        |n| nn::LstmCell::new(n, n).parameters()[0].get(),
        |n| nn::MultiheadAttention::new(n, 1).parameters()[0].get(),
    ];
    let mut faults = Vec::new();
    for (row, call) in calls.iter().enumerate() {
        for n in [1 << 31, 1 << 32, 1 << 62, 1 << 63, usize::MAX - 1] {
            match outcome_of(|| call(n)) {
                Ok(x) => faults.push(format!("row {row} of {n} gives {}", x.shape())),
                Err(panic) if panic.file == file!() && !panic.message.starts_with("attempt") => {}
                Err(panic) => {
                    faults.push(format!("row {row} of {n}: {}: {}", panic.file, panic.message))
                }
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
