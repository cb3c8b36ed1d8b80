//! Convolution and pooling.

use crate::case::Arguments;
use railgrad::nn::{AvgPoolOptions, ConvOptions, MaxPoolOptions};
use railgrad::{PerAxis, Tensor};

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let (x, weight) = (|| a.tensor("input"), || a.tensor("weight"));
    let bias = || a.optional("bias", Arguments::tensor);
    Some(vec![match op {
        "conv1d" => x().conv1d_with(weight(), bias(), padded(a, conv_options(a, Arguments::size))),
        "conv2d" => x().conv2d_with(weight(), bias(), padded(a, conv_options(a, pair))),
        "conv_transpose2d" => {
            let options = conv_options(a, pair).output_padding(pair(a, "output_padding"));
            x().conv_transpose2d_with(weight(), bias(), options)
        }
        "max_pool1d" => x().max_pool1d_with(a.size("kernel_size"), max_options(a, Arguments::size)),
        "max_pool2d" => x().max_pool2d_with(pair(a, "kernel_size"), max_options(a, pair)),
        "avg_pool2d" => x().avg_pool2d_with(pair(a, "kernel_size"), avg_options(a, pair)),
        "adaptive_avg_pool2d" => x().adaptive_avg_pool2d(pair(a, "output_size")),
        _ => return None,
    }])
}

pub fn pair(a: &Arguments, name: &str) -> [usize; 2] {
    a.sizes(name).try_into().expect("a pair")
}

pub fn conv_options<'a, S: PerAxis<usize>>(
    a: &Arguments<'a>,
    read: fn(&Arguments<'a>, &str) -> S,
) -> ConvOptions {
    let [stride, padding, dilation] = ["stride", "padding", "dilation"].map(|name| read(a, name));
    ConvOptions::new().stride(stride).padding(padding).dilation(dilation).groups(a.size("groups"))
}

pub fn padded(a: &Arguments, options: ConvOptions) -> ConvOptions {
    if a.flag("same") { options.padding_same() } else { options }
}

pub fn max_options<'a, S: PerAxis<usize>>(
    a: &Arguments<'a>,
    read: fn(&Arguments<'a>, &str) -> S,
) -> MaxPoolOptions {
    let [stride, padding, dilation] = ["stride", "padding", "dilation"].map(|name| read(a, name));
    MaxPoolOptions::new()
        .stride(stride)
        .padding(padding)
        .dilation(dilation)
        .ceil_mode(a.flag("ceil_mode"))
}

pub fn avg_options<'a, S: PerAxis<usize>>(
    a: &Arguments<'a>,
    read: fn(&Arguments<'a>, &str) -> S,
) -> AvgPoolOptions {
    let options = AvgPoolOptions::new()
        .stride(read(a, "stride"))
        .padding(read(a, "padding"))
        .ceil_mode(a.flag("ceil_mode"))
        .count_include_pad(a.flag("count_include_pad"));
    a.optional("divisor_override", Arguments::size)
        .map_or(options, |divisor| options.divisor_override(divisor))
}
