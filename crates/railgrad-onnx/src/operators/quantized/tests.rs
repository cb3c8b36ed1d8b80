//! Values worked by hand, exactness on long sums, and refusals.

use crate::LoadOptions;
use crate::testing::{Net, assert_near};
use railgrad::DType::{self, F16, I8, I16, I32, U8};
use railgrad::{ErrorKind, Tensor};

fn of(dtype: DType, values: impl Into<Tensor>) -> Tensor {
    values.into().to_dtype(dtype)
}

#[track_caller]
fn expect(net: &Net, expected: Tensor) {
    assert_near(&net.run(&["y"]).unwrap()["y"], &expected);
}

#[test]
fn quantisation_rounds_ties_to_even_and_saturates() {
    let x = [1.0, 3.0, -5.0, 1e30, f32::NEG_INFINITY, f32::NAN];
    let mut net = Net::new();
    net.input("x", x).weight("s", 2.0).weight("z", of(U8, 3)).node("y = QuantizeLinear(x, s, z)");
    expect(&net, of(U8, [3, 5, 1, 255, 0, 0]));
    let mut net = Net::new();
    net.input("x", x).weight("s", 2.0).node("y = QuantizeLinear(x, s)").with("output_dtype", 5);
    expect(&net, of(I16, [0, 2, -2, 32767, -32768, -32768]));
}

#[test]
fn a_quotient_has_the_precision_of_the_scale_unless_another_is_stated() {
    let mut net = Net::new();
    net.input("x", of(F16, [2047.0])).weight("s", of(F16, 0.75));
    net.node("y = QuantizeLinear(x, s)").with("output_dtype", 5);
    expect(&net, of(I16, [2730]));
    expect(net.with("precision", 1), of(I16, [2729]));
}

#[test]
fn the_last_block_may_be_short() {
    let mut net = Net::new();
    net.input("x", of(I8, [[1, 2, 3], [4, 5, 6]])).weight("s", of(F16, [[1.0, 2.0], [0.5, 4.0]]));
    net.weight("z", of(I8, [[0, 1], [-2, 0]])).node("y = DequantizeLinear(x, s, z)");
    assert!(net.run(&["y"]).is_err());
    expect(net.with("block_size", 2), of(F16, [[1.0, 2.0, 4.0], [3.0, 3.5, 24.0]]));
}

#[test]
fn dynamic_quantisation_covers_zero_and_refuses_to_lose_a_gradient() {
    let mut net = Net::new();
    net.input("x", [-51.0, -510.0]).node("y, s, z = DynamicQuantizeLinear(x)");
    expect(&net, of(U8, [229, 0]));
    let tracked = net.inputs["x"].clone().with_requires_grad();
    let model = net.load(&["y"], LoadOptions::new()).unwrap();
    assert_eq!(model.run([("x", &tracked)]).unwrap_err().kind(), ErrorKind::Autograd);
    assert!(railgrad::no_grad(|| model.run([("x", &tracked)])).is_ok());
}

#[test]
fn zero_points_lie_along_rows_and_columns() {
    for b_dims in [&[2, 2][..], &[1, 2, 2]] {
        let mut net = Net::new();
        net.input("a", of(U8, [[[1, 2], [3, 5]]])).input("b", of(I8, [1, 2, 3, 4]).reshape(b_dims));
        net.input("az", of(U8, [0, 3])).input("bz", of(I8, [1, -1]));
        expect(net.node("y = MatMulInteger(a, b, az, bz)"), of(I32, [[[4, 13], [4, 10]]]));
    }
}

#[test]
fn long_sums_are_exact() {
    let terms = 1001;
    let full = |dims: &[usize]| Tensor::full_with(dims, 255, U8);
    let sum = 255 * 255 * terms;
    for b in [full(&[terms, 1]), full(&[1, terms, 1])] {
        let mut net = Net::new();
        net.input("a", full(&[1, 1, terms])).input("b", b).node("y = MatMulInteger(a, b)");
        expect(&net, Tensor::full_with([1, 1, 1], sum, I32));
    }
    for groups in [1, 2] {
        let mut net = Net::new();
        net.input("x", full(&[1, groups, terms])).input("w", full(&[2, 1, terms]));
        net.node("y = ConvInteger(x, w)").with("group", groups as i64);
        expect(&net, Tensor::full_with([1, 2, 1], sum, I32));
    }
}

#[test]
fn padding_holds_the_zero_point_and_each_filter_has_its_scale() {
    for (groups, channels) in [(1, 1), (2, 2)] {
        let mut net = Net::new();
        net.input("x", of(U8, [[[11, 12, 14]]]).repeat([1, channels, 1])).weight("z", of(U8, 10));
        net.weight("w", of(I8, [[[1, 2]], [[0, 4]]])).weight("wz", of(I8, [0, 1]));
        net.weight("one", 1.0).weight("ws", [1.0, 0.5]).weight("b", of(I32, [300, 1]));
        net.node("y = QLinearConv(x, one, z, w, ws, wz, one, z, b)");
        net.with("group", groups).with("pads", [1, 0]);
        expect(&net, of(U8, [[[255, 255, 255], [12, 13, 16]]]));
    }
}

#[test]
fn codes_of_a_few_bits_take_the_scales_that_their_indices_name() {
    let mut net = Net::new();
    net.input("x", [[1.0, 10.0, 100.0]]).weight("w", of(U8, [[[0x21], [0x03]]]));
    net.weight("s", [1.0, 2.0]).weight("z", of(U8, [0x10])).weight("g", of(I32, [1, 0, 0]));
    for (inputs, expected) in [("", -1067.0), (", z", 421.0), (", z, g", 320.0)] {
        let mut net = net.clone();
        net.node(&format!("y = com.microsoft.MatMulNBits(x, w, s{inputs})"));
        expect(net.with("K", 3).with("N", 1).with("block_size", 2), Tensor::from([[expected]]));
    }
}

#[test]
fn a_quantised_lstm_is_one_with_the_dequantised_weights() {
    railgrad::manual_seed(1);
    let w = Tensor::randint(-99, 99, [2, 3, 8]);
    let r = Tensor::randint(0, 200, [2, 2, 8]);
    let scales = Tensor::rand([2, 8]) * 0.01;
    let mut net = Net::new();
    net.input("x", Tensor::randn([4, 1, 3])).weight("b", Tensor::randn([2, 16]));
    net.weight("w", (&w * scales.unsqueeze(1)).transpose(1, 2));
    net.weight("r", ((&r - 100) * 0.01).transpose(1, 2)).node("exact = LSTM(x, w, r, b)");
    net.with("hidden_size", 2).with("direction", "bidirectional");
    net.weight("wq", of(I8, w)).weight("ws", scales).weight("wz", of(I8, Tensor::zeros([2, 8])));
    net.weight("rq", of(U8, r)).weight("rs", [0.01, 0.01]).weight("rz", of(U8, [100, 100]));
    net.node("y = com.microsoft.DynamicQuantizeLSTM(x, wq, rq, b, , , , , ws, wz, rs, rz)");
    net.with("hidden_size", 2).with("direction", "bidirectional");
    expect(&net, net.run(&["exact"]).unwrap()["exact"].clone());
}
