//! Recurrent layers: padding, the composed twin, halves and mistakes. `twins` has PyTorch's values.

use crate::support::{assert_close, panic_of};
use railgrad::autograd::{BackwardOptions, checkpoint, grad, grad_with};
use railgrad::nn::*;
use railgrad::{DType, Tensor, manual_seed};

fn deep() -> RnnOptions {
    RnnOptions::new().num_layers(2).bidirectional(true)
}

fn in_dtype<M: Module>(mut layer: M, dtype: DType) -> M {
    layer.to_dtype(dtype);
    layer
}

/// The gradients of `loss` for `x` and for each parameter.
fn gradients(loss: &Tensor, x: &Tensor, layer: &dyn Module, how: BackwardOptions) -> Vec<Tensor> {
    let parameters = Vec::from_iter(layer.parameters().iter().map(Param::get));
    grad_with(loss, &Vec::from_iter([x].into_iter().chain(&parameters)), how)
}

#[test]
fn a_padded_sequence_gives_what_it_gives_alone_whatever_the_padding_holds() {
    manual_seed(0);
    let lstm = Lstm::with_options(3, 5, deep());
    let lengths = [2, 0, 6, 1, 6, 4];
    let sequences = lengths.map(|length| Tensor::randn([length, 3]));
    let poisoned = PadSequenceOptions::new().padding_value(f32::NAN);
    let x = Tensor::pad_sequence_with(&sequences, poisoned).with_requires_grad();
    let [h, c] = [(); 2].map(|()| Tensor::randn([4, 6, 5]));
    let given = Tensor::from(lengths.map(|length| length as i64));
    let (output, (last_h, last_c)) = lstm.forward_with_lengths(&x, &given, Some((&h, &c)));

    let mut loss = Tensor::zeros([]);
    for (nth, length) in lengths.into_iter().enumerate() {
        let own = |all: &Tensor| all.select(1, nth);
        let mut alone = Tensor::zeros([0, 10]);
        let mut state = (own(&h), own(&c));
        if length > 0 {
            let x = own(&x).narrow(0, 0, length);
            (alone, state) = lstm.forward_with_state(&x, Some((&state.0, &state.1)));
        }
        assert_close(&own(&output), &Tensor::cat(&[&alone, &Tensor::zeros([6 - length, 10])], 0));
        assert_close(&own(&last_h), &state.0);
        assert_close(&own(&last_c), &state.1);
        loss = loss + alone.sum() + state.1.sum();
    }
    // The gradient of the output is NaN in the padding too.
    let seed = x.narrow(2, 0, 1).isnan().where_cond(f32::NAN, 1.0);
    let padded = gradients(&((output * seed).sum() + last_c.sum()), &x, &lstm, Default::default());
    for (got, expected) in padded.iter().zip(gradients(&loss, &x, &lstm, Default::default())) {
        assert!(got.isfinite().all().item::<bool>());
        assert_close(got, &expected);
    }
}

#[test]
fn fused_gradients_are_those_of_the_composed_twin_even_if_the_state_came_from_the_weights() {
    fn check(layer: &dyn Module, run: impl Fn(&Tensor) -> Tensor) {
        let x = Tensor::randn_with([7, 9, 3], DType::F64).with_requires_grad();
        let loss = run(&x).square();
        let fused = gradients(&loss, &x, layer, BackwardOptions::new().retain_graph(true));
        let composed = gradients(&loss, &x, layer, BackwardOptions::new().create_graph(true));
        let again = gradients(&loss, &x, layer, BackwardOptions::new());
        for (nth, fused) in fused.iter().enumerate() {
            assert_close(fused, &composed[nth]);
            assert!(fused.equal(&again[nth]) && composed[nth].requires_grad());
        }
    }
    manual_seed(0);
    let lengths = Tensor::from([3, 6, 0, 1, 6, 5, 2, 6, 4]);
    let lstm = in_dtype(Lstm::with_options(3, 18, deep()), DType::F64);
    check(&lstm, |x| {
        let (_, (h, c)) = lstm.forward_with_state(x, None);
        lstm.forward_with_lengths(x, &lengths, Some((&h, &c))).0
    });
    let gru = in_dtype(Gru::with_options(3, 18, deep()), DType::F64);
    check(&gru, |x| {
        gru.forward_with_lengths(x, &lengths, Some(&gru.forward_with_state(x, None).1)).1
    });
    let rnn = Rnn::with_options(3, 18, deep().bias(false)).nonlinearity(Nonlinearity::Relu);
    let rnn = in_dtype(rnn, DType::F64);
    check(&rnn, |x| rnn.forward_with_lengths(x, &lengths, None).0);
}

#[test]
fn halves_are_computed_in_f32_and_rounded_once() {
    manual_seed(0);
    for dtype in [DType::F16, DType::BF16] {
        let half = in_dtype(Gru::with_options(4, 20, deep()), dtype);
        let single = in_dtype(half.deep_copy(), DType::F32);
        let x = Tensor::randn_with([30, 2, 4], dtype).with_requires_grad();
        let outputs = [half.forward(&x), single.forward(&x.to_dtype(DType::F32)).to_dtype(dtype)];
        assert_close(&outputs[0], &outputs[1]);
        assert!(outputs[0].ne(&outputs[1]).sum().item::<i64>() < 10);
        let expected = gradients(&outputs[1], &x, &single, Default::default());
        for (nth, got) in gradients(&outputs[0], &x, &half, Default::default()).iter().enumerate() {
            assert_close(got, &expected[nth].to_dtype(dtype));
        }
    }
}

#[test]
fn a_checkpoint_replays_a_sweep() {
    manual_seed(0);
    let lstm = Lstm::with_options(3, 4, deep());
    let x = Tensor::randn([5, 2, 3]).with_requires_grad();
    let expected = grad(&lstm.forward(&x), &[&x]);
    let replayed = checkpoint(move |x| lstm.forward(&x[0]), &[&x]);
    assert!(grad(&replayed, &[&x])[0].equal(&expected[0]));
}

#[test]
fn a_batch_of_empty_sequences_keeps_its_state() {
    let gru = Gru::new(3, 4);
    let h = Tensor::randn([1, 2, 4]).with_requires_grad();
    let (output, end) =
        gru.forward_with_lengths(&Tensor::ones([5, 2, 3]), &Tensor::from([0, 0]), Some(&h));
    assert!(output.equal(&Tensor::zeros([5, 2, 4])) && end.equal(&h));
    let loss = output.sum() + end.sum();
    for create in [true, false] {
        let grads = gradients(&loss, &h, &gru, BackwardOptions::new().create_graph(create));
        assert!(grads[0].equal(&h.ones_like()));
        assert!(grads[1..].iter().all(|grad| grad.equal(&grad.zeros_like())));
    }
}

#[test]
fn sequences_are_padded_on_either_side() {
    let sequences =
        [Tensor::from([1]), Tensor::from([2, 3, 4]), Tensor::zeros_with([0], DType::I64)];
    assert!(Tensor::pad_sequence(&sequences).equal(&Tensor::from([
        [1, 2, 0],
        [0, 3, 0],
        [0, 4, 0]
    ])));
    let options = PadSequenceOptions::new().batch_first(true).padding_value(-1);
    let left = Tensor::pad_sequence_with(&sequences, options.padding_side(PaddingSide::Left));
    assert!(left.equal(&Tensor::from([[-1, -1, 1], [2, 3, 4], [-1, -1, -1]])));
}

#[test]
fn mistakes_are_named_at_the_callers_line() {
    let x = Tensor::ones([3, 2, 4]);
    let rnn = Rnn::new(4, 5);
    let cell = GruCell::new(4, 5);
    let run = |lengths: Tensor| rnn.forward_with_lengths(&x, &lengths, None);
    let endless = Tensor::ones([4]).expand([1_usize << 50, 2, 4]);
    let bytes = [x.to_dtype(DType::U8)];
    let negative = PadSequenceOptions::new().padding_value(-1);
    for (message, cause) in [
        (panic_of(|| run(Tensor::from([1, 4]))), "Rnn: sequence 1 has the length 4, not 0 to 3"),
        (panic_of(|| run(Tensor::from([-1, 3]))), "sequence 0 has the length -1"),
        (panic_of(|| run(Tensor::from([1]))), "each of 2 sequences, but got i64 [1]"),
        (panic_of(|| run(Tensor::from([1.0, 2.0]))), "an integer length"),
        (panic_of(|| rnn.forward(&endless)), "Rnn: cannot allocate"),
        (panic_of(|| cell.forward(&x, None)), "GruCell: needs 1 or 2 dims"),
        (panic_of(|| cell.forward(&x.select(0, 0), Some(&x))), "should be f32 [2, 5]"),
        (panic_of(|| LstmCell::new(4, 0)), "LstmCell: needs at least one unit"),
        (panic_of(|| Tensor::pad_sequence(&[&x, &x.select(0, 0)])), "only the first dim"),
        (panic_of(|| Tensor::pad_sequence(&[&x, &bytes[0]])), "pad_sequence: needs one dtype"),
        (panic_of(|| Tensor::pad_sequence_with(&bytes, negative)), "-1 does not fit u8"),
    ] {
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_recurrence_on_a_layers_tensors_is_that_layer() {
    manual_seed(0);
    let lstm = Lstm::with_options(3, 5, RnnOptions::new().bidirectional(true));
    let parameters = Vec::from_iter(lstm.parameters().iter().map(Param::get));
    let recurrence = parameters.chunks(4).fold(Recurrence::lstm(), |recurrence, own| {
        recurrence.direction(&own[0], &own[1], Some((&own[2], &own[3])))
    });
    let x = Tensor::randn([4, 3, 3]).with_requires_grad();
    let lengths = Tensor::from([2, 4, 0]);
    let state = [(); 2].map(|()| Tensor::randn([2, 3, 5]));
    let (expected, (h, c)) = lstm.forward_with_lengths(&x, &lengths, Some((&state[0], &state[1])));
    let (output, last) = recurrence.run(&x, Some(&lengths), &state);
    assert_close(&output, &expected);
    assert_close(&Tensor::stack(&last, 0), &Tensor::stack(&[h, c], 0));
    let [actual, expected] =
        [output, expected].map(|y| gradients(&y.sin().sum(), &x, &lstm, BackwardOptions::new()));
    actual.iter().zip(&expected).for_each(|(actual, expected)| assert_close(actual, expected));

    let (nothing, same) = recurrence.run(&Tensor::zeros([0, 3, 3]), None, &state);
    assert_eq!(nothing.dims(), [0, 3, 10]);
    assert_close(&same[1], &state[1]);
}

#[test]
fn a_recurrence_refuses_tensors_that_do_not_fit() {
    let refusal = |layer: &Recurrence, x: Tensor, state: &[Tensor]| {
        layer.try_run(&x, None, state).unwrap_err().to_string()
    };
    let x = || Tensor::ones([2, 1, 3]);
    assert!(refusal(&Recurrence::gru(), x(), &[]).contains("one direction or two"));
    let gru = Recurrence::gru().direction(&Tensor::ones([6, 3]), &Tensor::ones([6, 2]), None);
    assert!(refusal(&gru, Tensor::ones([2, 1, 4]), &[]).contains("weight_ih should be"));
    assert!(refusal(&gru, x().to_dtype(DType::F64), &[]).contains("one dtype"));
    assert!(refusal(&gru, x(), &[Tensor::ones([1, 2])]).contains("shape [1, 1, 2]"));
}
