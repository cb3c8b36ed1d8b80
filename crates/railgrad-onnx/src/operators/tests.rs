//! The general operators, against values worked by hand.

use crate::LoadOptions;
use crate::testing::{Net, assert_near};
use railgrad::{DType, Element, Tensor};

/// A net of one node, whose inputs are given and whose outputs are named before a `=`, or else `y`.
macro_rules! node {
    ($op:literal $(, $input:expr)*) => {
        one_node($op, vec![$(Tensor::from($input)),*])
    };
}

fn one_node(op: &str, inputs: Vec<Tensor>) -> Net {
    let mut net = Net::new();
    let names = Vec::from_iter((0..inputs.len()).map(|position| format!("x{position}")));
    names.iter().zip(inputs).for_each(|(name, input)| _ = net.input(name, input));
    let outputs = if op.contains('=') { "" } else { "y = " };
    net.opset(29).node(&format!("{outputs}{op}({})", names.join(", ")));
    net
}

impl Net {
    #[track_caller]
    fn output(&self, name: &str) -> Tensor {
        self.run(&[name]).unwrap()[name].clone()
    }

    #[track_caller]
    fn gives(&self, expected: impl Into<Tensor>) {
        assert_near(&self.output("y"), &expected.into());
    }

    #[track_caller]
    fn refuses(&self, cause: &str) {
        let refusal = self.run(&["y"]).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

fn vector<T: Element>(values: &[T]) -> Tensor {
    Tensor::from_data(values.to_vec(), [values.len()]).unwrap()
}

fn counting<const N: usize>(dims: [usize; N]) -> Tensor {
    Tensor::arange(0, dims.iter().product::<usize>(), 1).reshape(dims)
}

#[test]
fn unsigned_integers_are_exact_up_to_their_top_bit() {
    const TOP: u64 = 1 << 63;
    let a = || vector(&[u64::MAX, TOP, 7]);
    let b = || vector(&[2_u64, 3, TOP]);
    node!("Add", a(), b()).gives(vector(&[1, TOP + 3, TOP + 7]));
    node!("Div", a(), b()).gives(vector(&[TOP - 1, TOP / 3, 0]));
    node!("Mod", a(), b()).gives(vector(&[1_u64, 2, 7]));
    node!("Min", a(), b()).gives(vector(&[2_u64, 3, 7]));
    node!("Less", a(), b()).gives([false, false, true]);
    node!("BitShift", a(), b()).with("direction", "RIGHT").gives(vector(&[
        TOP / 2 - 1,
        TOP / 8,
        0,
    ]));
    node!("ReduceMax", a()).gives(vector(&[u64::MAX]));
    node!("ArgMin", a()).gives([2_i64]);
    node!("Mul", vector(&[u32::MAX]), vector(&[3_u32])).gives(vector(&[u32::MAX - 2]));
    node!("BitwiseNot", vector(&[1_u16])).gives(vector(&[u16::MAX - 1]));
    node!("Div", a(), vector(&[0_u64])).refuses("zero");
}

#[test]
fn integers_are_divided_towards_zero() {
    node!("Div", [-7_i64, 7], [2_i64, -2]).gives([-3_i64, -3]);
    node!("Mod", [-7_i64, 7], [2_i64, -2]).gives([1_i64, -1]);
    node!("Mod", [-7_i64, 7], [2_i64, -2]).with("fmod", 1).gives([-1_i64, 1]);
    node!("ReduceMean", [-3_i64, -4]).gives([-3_i64]);
    node!("Add", [1_i64], [1.0]).refuses("cannot mix");
}

#[test]
fn a_power_has_the_type_of_its_base() {
    node!("Pow", [2_i64, 9], [3.0, 0.5]).gives([8_i64, 3]);
    node!("Pow", [-1.0, 2.0], [16_777_217_i64, -1]).gives([-1.0, 0.5]);
    node!("Pow", 3.0, [[2.0]]).gives([[9.0]]);
}

#[test]
fn old_opsets_keep_their_meanings() {
    let ones = || Tensor::ones([2, 2]);
    let mut sum = node!("Add", ones(), [1.0, 2.0]);
    sum.opset(6).with("broadcast", 1).with("axis", 0).gives([[2.0, 2.0], [3.0, 3.0]]);
    node!("Softmax", ones()).opset(11).with("axis", 0).gives(ones() / 4);
    node!("Softmax", ones()).opset(13).with("axis", 0).gives(ones() / 2);
    node!("Clip", [-3.0, 3.0]).opset(6).with("max", 1.0).gives([-3.0, 1.0]);
    node!("Cast", [1.5]).opset(1).with("to", "INT64").gives([1_i64]);
    node!("Tile", [[1.0, 2.0]], 2.0, 1.0).opset(1).gives([[1.0, 2.0, 1.0, 2.0]]);
    node!("PRelu", [[[-1.0], [-1.0]]], [2.0, 3.0]).opset(6).gives([[[-2.0], [-3.0]]]);
    node!("HammingWindow", 2_i64).opset(17).gives([4.0 / 46.0, 1.0]);
    node!("HammingWindow", 2_i64).gives([0.08, 1.0]);
}

#[test]
fn activations_take_their_attributes() {
    let x = [-2.0, 0.25, 2.0];
    node!("Shrink", x).with("bias", 1.5).gives([-0.5, 0.0, 0.5]);
    node!("HardSigmoid", x).with("alpha", 0.5).gives([0.0, 0.625, 1.0]);
    node!("Selu", x).with("alpha", 2.0).with("gamma", 3.0).gives([-5.187_988, 0.75, 6.0]);
    node!("com.microsoft.QuickGelu", [1.0]).gives([0.845_796]);
    node!("com.microsoft.FastGelu", [0.5], [0.5]).gives([0.841_192]);
    node!("PRelu", [[[-1.0, -1.0], [-1.0, 1.0]]], [2.0, 3.0]).gives([[[-2.0, -3.0], [-2.0, 1.0]]]);
    node!("Hardmax", [1.0, 3.0, 3.0]).gives([0.0, 1.0, 0.0]);
    node!("Gelu", x).with("approximate", "cubic").refuses("`cubic`");
}

#[test]
fn reductions_of_nothing_give_their_identity() {
    node!("ReduceMax", Tensor::zeros([0])).gives([f32::NEG_INFINITY]);
    node!("ReduceMin", vector::<i8>(&[])).gives(vector(&[i8::MAX]));
    node!("ReduceMin", vector::<bool>(&[])).gives([true]);
    node!("ReduceL1", [-1.0, 2.0]).with("noop_with_empty_axes", 1).gives([1.0, 2.0]);
}

#[test]
fn scans_and_searches_go_either_way() {
    let x = [2_i64, 3, 3, 1];
    node!("CumSum", x, 0_i64).with("exclusive", 1).with("reverse", 1).gives([7_i64, 4, 1, 0]);
    node!("CumProd", x, 0_i64).with("exclusive", 1).gives([1_i64, 2, 6, 18]);
    node!("ArgMax", x).with("select_last_index", 1).gives([2_i64]);
    node!("values, y = TopK", x, [3_i64]).gives([1_i64, 2, 0]);
    let mut unique = node!("y, firsts, inverse, counts = Unique", x);
    unique.with("sorted", 0).gives([2_i64, 3, 1]);
    assert_eq!(unique.output("firsts").to_vec::<i64>(), [0, 1, 3]);
    assert_eq!(unique.output("inverse").to_vec::<i64>(), [0, 1, 1, 2]);
    assert_eq!(unique.output("counts").to_vec::<i64>(), [1, 2, 1]);
}

#[test]
fn shapes_are_read_and_changed() {
    let x = || counting([2, 1, 3]);
    node!("Shape", x()).with("start", -2).with("end", i64::MAX).gives([1_i64, 3]);
    node!("Reshape", x(), [0_i64, -1]).gives(counting([2, 3]));
    node!("Flatten", x()).with("axis", 3).gives(counting([6, 1]));
    node!("Unsqueeze", x(), [-1_i64, 0]).gives(counting([1, 2, 1, 3, 1]));
    node!("Expand", [[1_i64], [2]], [1_i64, 1, 2]).gives([[[1_i64, 1], [2, 2]]]);
    node!("Squeeze", x(), [0_i64]).refuses("size 1");
    node!("Unsqueeze", x(), [0_i64, -5]).refuses("twice");
}

#[test]
fn blocks_move_between_channels_and_pixels() {
    for (mode, first_row) in [("DCR", [0, 2]), ("CRD", [0, 1])] {
        let mut net = node!("DepthToSpace", counting([1, 8, 1, 1]));
        net.with("blocksize", 2).with("mode", mode);
        net.node("z = SpaceToDepth(y)").with("blocksize", 2).with("mode", mode);
        assert_eq!(net.output("y").to_vec::<i64>()[..2], first_row);
        assert_near(&net.output("z"), &counting([1, 8, 1, 1]));
    }
}

#[test]
fn slices_clamp_their_bounds() {
    let slice = |start: i64, end: i64, step: i64| {
        node!("Slice", counting([4]), [start], [end], [0_i64], [step])
    };
    slice(1, i64::MAX, 2).gives([1_i64, 3]);
    slice(i64::MAX, i64::MIN, -3).gives([3_i64, 0]);
    slice(-9, -9, -1).gives([0_i64]);
    slice(0, 4, 0).refuses("step");
    node!("a, b, y = Split", counting([7])).with("num_outputs", 3).gives([6_i64]);
    node!("a, y = Split", counting([7]), [7_i64]).refuses("2 outputs for 1 parts");
}

#[test]
fn padding_may_be_negative_or_wider_than_its_input() {
    let pad = |pads: [i64; 2]| node!("Pad", [1_i64, 2, 3], pads, 9_i64);
    pad([1, -1]).gives([9_i64, 1, 2]);
    pad([-4, 3]).gives([9_i64, 9]);
    pad([4, 0]).with("mode", "reflect").gives([1_i64, 2, 3, 2, 1, 2, 3]);
    pad([0, 4]).with("mode", "wrap").gives([1_i64, 2, 3, 1, 2, 3, 1]);
    pad([1, -1]).with("mode", "edge").gives([1_i64, 1, 2]);
    pad([i64::MAX, 1]).refuses("cannot be padded");
    node!("CenterCropPad", counting([1, 4]), [2_i64, 1]).gives([[1_i64], [0]]);
}

#[test]
fn the_dims_of_an_empty_tensor_cost_nothing() {
    let vast = || Tensor::zeros([usize::MAX / 4 + 1, 0]);
    assert_eq!(
        node!("Concat", vast(), Tensor::zeros([0, 0])).with("axis", 0).output("y").numel(),
        0
    );
    node!("GatherND", [1.0], Tensor::zeros_with([usize::MAX / 16, 0], DType::I64))
        .refuses("GatherND");
}

#[test]
fn channels_stay_last_when_they_are_cut_and_joined() {
    let image = Tensor::randn([1, 4, 4, 6]).permute([0, 3, 1, 2]);
    let mut net = node!("a, b = Split", image);
    net.with("axis", 1).weight("start", [1_i64]).weight("end", [3_i64]);
    net.node("c = Slice(b, start, end, start)").node("y = Concat(c, a)").with("axis", 1);
    assert!(net.output("y").permute([0, 2, 3, 1]).is_contiguous());
}

#[test]
fn indices_may_be_negative_but_not_out_of_range() {
    let x = || counting([2, 3]);
    node!("Gather", x(), -1_i64).gives([3_i64, 4, 5]);
    node!("Gather", x(), [[0_i64, -1]]).with("axis", 1).gives([[[0_i64, 2]], [[3, 5]]]);
    node!("Gather", x(), [0_i64, -3]).refuses("index -3");
    node!("GatherElements", x(), [[-1_i64], [0]]).with("axis", 1).gives([[2_i64], [3]]);
    node!("GatherND", x(), [[-1_i64], [1]]).with("batch_dims", 1).gives([2_i64, 4]);
    node!("GatherND", x(), [[0_i64, 3]]).refuses("index 3");
    node!("OneHot", [-1_i64, 2], 2_i64, [5.0, 7.0]).gives([[5.0, 7.0], [5.0, 5.0]]);
    node!("ReverseSequence", x(), [2_i64, 1, 0]).gives([[3_i64, 1, 2], [0, 4, 5]]);
}

#[test]
fn updates_replace_or_are_reduced() {
    let x = || counting([2, 2]);
    node!("ScatterND", x(), [[-1_i64]], [[7_i64, 8]]).gives([[0_i64, 1], [7, 8]]);
    let mut twice = node!("ScatterND", x(), [[1_i64, 1], [1, -1]], [2_i64, 5]);
    twice.with("reduction", "mul").gives([[0_i64, 1], [2, 30]]);
    let mut largest = node!("ScatterElements", x(), [[1_i64, -1]], [[9_i64, 0]]);
    largest.with("reduction", "max").gives([[0_i64, 1], [9, 3]]);
    let mut cache = node!("TensorScatter", counting([1, 3]), [[7_i64, 8]], [2_i64]);
    cache.with("axis", 1).refuses("index 3");
    cache.with("mode", "circular").gives([[8_i64, 1, 7]]);
}

#[test]
fn tensors_are_made_from_settings() {
    node!("Range", 10_i64, 4_i64, -2_i64).gives([10_i64, 8, 6]);
    node!("Range", 1.0, 0.0, 1.0).gives(Tensor::zeros([0]));
    node!("EyeLike", Tensor::zeros([2, 2])).with("k", 1).gives([[0.0, 1.0], [0.0, 0.0]]);
    node!("ConstantOfShape", [2_i64]).with("value", Tensor::from([true])).gives([true, true]);
    node!("Constant").with("value_ints", [1, 2]).gives([1_i64, 2]);
    node!("BitCast", [1.0]).with("to", 6).gives(vector(&[0x3f80_0000_i32]));
    node!("Range", 0_i64, i64::MAX, 1_i64).refuses("Range");
}

#[test]
fn products_are_scaled_and_transposed() {
    let a = [[1.0, 2.0]];
    let mut gemm = node!("Gemm", a, [[3.0, 4.0]], [1.0]);
    gemm.with("transB", 1).with("alpha", 2.0).with("beta", 0.5).gives([[22.5]]);
    node!("Gemm", [a], [[3.0], [4.0]], [1.0]).gives([[[12.0]]]);
    let mut fused = node!("com.microsoft.FusedMatMul", a, a);
    fused.with("transA", 1).with("alpha", 0.5).gives([[0.5, 1.0], [1.0, 2.0]]);
    node!("Einsum", a, a).with("equation", "ij, ik -> jk").gives([[1.0, 2.0], [2.0, 4.0]]);
}

#[test]
fn the_gradient_of_a_singular_determinant_is_its_cofactors() {
    node!("Det", [[0.0, 2.0, 1.0], [1.0, 0.0, 0.0], [0.0, 3.0, 5.0]]).gives(-7.0);
    let model = node!("Det", 0.0).load(&["y"], LoadOptions::new()).unwrap();
    let x = Tensor::from([[0.0, 2.0], [0.0, 3.0]]).with_requires_grad();
    model.run([("x0", &x)]).unwrap()["y"].backward(None);
    assert_near(&x.grad().unwrap(), &[[3.0, 0.0], [-2.0, 0.0]].into());
}

#[test]
fn signals_are_transformed() {
    let signal = || Tensor::from([[[1.0], [2.0], [3.0], [4.0]]]);
    let mut net = node!("DFT", signal());
    net.with("onesided", 1).gives([[[10.0, 0.0], [-2.0, 2.0], [-2.0, 0.0]]]);
    net.node("z = DFT(y)").with("onesided", 1).with("inverse", 1);
    assert_near(&net.output("z"), &signal());
    let spectra = node!("STFT", signal(), 2_i64, [1.0, 0.5]).output("y");
    assert_near(&spectra.select(3, 0), &[[[2.0, 0.0], [5.0, 1.0]]].into());
    let mel = node!("MelWeightMatrix", 1_i64, 16_i64, 8000_i64, 0.0, 4000.0).output("y");
    assert_near(&mel.flatten().narrow(0, 0, 5), &[0.0, 1.0, 0.5, 0.0, 0.0].into());
}

#[test]
fn ngrams_are_counted_across_skips() {
    let mut net = node!("TfIdfVectorizer", [1_i64, 1, 2, 2]);
    net.with("pool_int64s", [1, 3, 1, 2]).with("ngram_counts", [0, 2]);
    net.with("ngram_indexes", [1, 0, 2]).with("weights", [1.0, 1.0, 0.5]).with("mode", "TFIDF");
    net.with("min_gram_length", 1).with("max_gram_length", 2).with("max_skip_count", 1);
    net.gives([0.0, 2.0, 1.5]);
}

#[test]
fn a_seed_fixes_the_draws() {
    let mut net = node!("RandomNormal");
    net.with("shape", [4000]).with("mean", 3.0).with("scale", 2.0);
    let model = net.load(&["y"], LoadOptions::new()).unwrap();
    let [first, second] = [0; 2].map(|_| model.run(&net.inputs).unwrap()["y"].clone());
    assert!(!first.equal(&second));
    let (deviation, mean) = net.with("seed", 1.0).output("y").std_mean();
    assert!((mean.value() - 3.0).abs() < 0.2 && (deviation.value() - 2.0).abs() < 0.2);
    node!("Multinomial", [[-1e9, 0.0]]).with("sample_size", 2).gives(vector(&[1, 1]).unsqueeze(0));
    node!("Bernoulli", [0.0, 1.0]).with("dtype", 9).gives([false, true]);
}

#[test]
fn dropout_scales_what_its_mask_keeps() {
    let mut net = node!("y, mask = Dropout", Tensor::ones([1000]), 0.75, true);
    let kept = net.with("seed", 7).output("mask").to_dtype(DType::F32);
    assert!((kept.mean().value() - 0.25).abs() < 0.06);
    net.gives(kept * 4);
}

#[test]
fn a_root_of_zero_has_a_finite_gradient() {
    let mut pool = Net::new();
    pool.input("x", [[[0.0, 0.0, 3.0, 4.0]]]).node("y = LpPool(x)").with("kernel_shape", [2]);
    let mut flat = Net::new();
    flat.input("x", [2.0, 2.0]).node("y = MeanVarianceNormalization(x)").with("axes", [0]);
    for net in [pool, flat] {
        let mut x = net.inputs["x"].clone();
        x.set_requires_grad(true);
        let model = net.load(&["y"], Default::default()).unwrap();
        model.run([("x", &x)]).unwrap()["y"].sum().backward(None);
        assert!(x.grad().unwrap().isfinite().all().item::<bool>());
    }
}

#[test]
fn endless_work_is_refused_at_once() {
    let mut net = Net::new();
    net.weight("x", Tensor::zeros_with([100_000], DType::I64)).node("y = TfIdfVectorizer(x)");
    net.with("mode", "TF").with("min_gram_length", 2).with("max_gram_length", 2);
    net.with("max_skip_count", 100_000).with("ngram_counts", [0, 0]).with("ngram_indexes", [0]);
    assert!(net.with("pool_int64s", [0, 0]).refusal().contains("n-grams"));

    let mut net = Net::new();
    net.weight("x", 1.0).node(&format!("y = Einsum({})", ["x"; 2000].join(", ")));
    assert!(net.with("equation", &*",".repeat(1999)).refusal().contains("operands"));
}
