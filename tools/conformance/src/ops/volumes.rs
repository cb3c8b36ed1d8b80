//! Convolution and pooling in more dims, and patches.

use super::image::{avg_options, conv_options, max_options, padded, pair};
use crate::case::Arguments;
use railgrad::nn::{MaxUnpoolOptions, PatchOptions};
use railgrad::{PadMode, PadOptions, Tensor};

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let x = || a.tensor("input");
    let (values, indices) = match op {
        "adaptive_max_pool1d" => x().adaptive_max_pool1d_with_indices(a.size("output_size")),
        "adaptive_max_pool2d" => x().adaptive_max_pool2d_with_indices(pair(a, "output_size")),
        "max_pool2d_with_indices" => {
            x().max_pool2d_with_indices(pair(a, "kernel_size"), max_options(a, pair))
        }
        _ => return with_one_result(op, a).map(|result| vec![result]),
    };
    Some(vec![values, indices])
}

fn with_one_result(op: &str, a: &Arguments) -> Option<Tensor> {
    let x = || a.tensor("input");
    let weight = || a.tensor("weight");
    let bias = || a.optional("bias", Arguments::tensor);
    Some(match op {
        "conv3d" => x().conv3d_with(weight(), bias(), padded(a, conv_options(a, triple))),
        "conv_transpose1d" => {
            let options = conv_options(a, Arguments::size).output_padding(a.size("output_padding"));
            x().conv_transpose1d_with(weight(), bias(), options)
        }
        "conv_transpose3d" => {
            let options = conv_options(a, triple).output_padding(triple(a, "output_padding"));
            x().conv_transpose3d_with(weight(), bias(), options)
        }
        "max_pool3d" => x().max_pool3d_with(triple(a, "kernel_size"), max_options(a, triple)),
        "avg_pool3d" => x().avg_pool3d_with(triple(a, "kernel_size"), avg_options(a, triple)),
        "adaptive_avg_pool3d" => x().adaptive_avg_pool3d(triple(a, "output_size")),
        "max_unpool2d" => {
            x().max_unpool2d_with(a.tensor("indices"), pair(a, "kernel_size"), unpool_options(a))
        }
        "im2col" => x().im2col_with(pair(a, "kernel_size"), patch_options(a)),
        "col2im" => {
            x().col2im_with(pair(a, "output_size"), pair(a, "kernel_size"), patch_options(a))
        }
        "pad_circular" => x().pad_with(a.ints("pad"), PadOptions::new().mode(PadMode::Circular)),
        _ => return None,
    })
}

fn triple(a: &Arguments, name: &str) -> [usize; 3] {
    a.sizes(name).try_into().expect("a triple")
}

fn unpool_options(a: &Arguments) -> MaxUnpoolOptions {
    let options = MaxUnpoolOptions::new().stride(pair(a, "stride")).padding(pair(a, "padding"));
    a.optional("output_size", pair).map_or(options, |size| options.output_size(size))
}

fn patch_options(a: &Arguments) -> PatchOptions {
    let [stride, padding, dilation] = ["stride", "padding", "dilation"].map(|name| pair(a, name));
    PatchOptions::new().stride(stride).padding(padding).dilation(dilation)
}
