//! A module with packed weights against its twin without.

use crate::support::{assert_close, panic_of};
use railgrad::autograd::{BackwardOptions, checkpoint, grad_with};
use railgrad::nn::{Activation, Epilogue, Linear, Param};
use railgrad::prelude::*;
use railgrad::{DType, no_grad};

/// A layer from 33 features to 270, and a copy of it that is packed.
fn twins(dtype: DType, is_transposed: bool) -> [Linear; 2] {
    let weight = (Tensor::randn([270, 33]) * 0.2).to_dtype(dtype);
    let bias = Some(Param::new(Tensor::randn([270]).to_dtype(dtype)));
    let plain = match is_transposed {
        true => Linear::from_transposed(Param::new(weight.t().contiguous()), bias),
        false => Linear::from_params(Param::new(weight), bias),
    };
    let mut packed = plain.deep_copy();
    packed.pack_weights();
    assert!(packed.weight.is_packed() && !plain.weight.is_packed());
    [plain, packed]
}

#[test]
fn values_and_outputs_stay_for_any_dtype_and_rank() {
    use DType::*;
    railgrad::manual_seed(1);
    for [of_input, of_weight] in [[F32; 2], [F64; 2], [BF16; 2], [F32, F16]] {
        for is_transposed in [false, true] {
            let [plain, packed] = twins(of_weight, is_transposed);
            assert!(packed.state_dict()["weight"].equal(&plain.weight.get()));
            assert_eq!(packed.weight.shape(), *plain.weight.get().shape());
            assert_eq!(packed.summary(), plain.summary());
            assert!(packed.deep_copy().weight.is_packed());
            for leading in [&[][..], &[0], &[1], &[20], &[2, 3]] {
                let x = Tensor::randn([leading, &[33]].concat()).to_dtype(of_input);
                let product = plain.forward(&x).detach();
                let residual = product.randn_like();
                let epilogue = Epilogue::new().residual(&residual).activation(Activation::Tanh);
                let expected = (product + &residual).tanh();
                for layer in [&plain, &packed] {
                    assert_close(&layer.forward_with(&x, epilogue.clone()).detach(), &expected);
                    assert_close(&no_grad(|| layer.forward_with(&x, epilogue.clone())), &expected);
                }
            }
            assert!(packed.weight.is_packed());
        }
    }
}

#[test]
fn gradients_of_two_orders_are_those_of_the_tensor() {
    railgrad::manual_seed(2);
    for (is_transposed, is_frozen) in [(false, false), (true, false), (false, true), (true, true)] {
        let x = Tensor::randn([3, 2, 33]).to_dtype(DType::F64).transpose(0, 1);
        let residual = Tensor::randn([2, 3, 270]).to_dtype(DType::F64);
        let [expected, got] = twins(DType::F64, is_transposed).map(|layer| {
            layer.weight.set_requires_grad(!is_frozen);
            let was_packed = layer.weight.is_packed();
            let x = x.clone().with_requires_grad();
            let residual = residual.clone().with_requires_grad();
            let shared = layer.share();
            let run = move |inputs: &[Tensor]| {
                let epilogue = Epilogue::new().residual(&inputs[1]).activation(Activation::Tanh);
                shared.forward_with(&inputs[0], epilogue).sum()
            };
            let loss = checkpoint(run, &[&x, &residual]);
            let slope = grad_with(&loss, &[&x], BackwardOptions::new().create_graph(true));
            (loss + slope[0].square().sum()).backward(None);
            assert_eq!(layer.weight.is_packed(), was_packed);
            let grads =
                [x.grad(), residual.grad(), layer.weight.grad(), layer.bias.unwrap().grad()];
            grads.into_iter().flatten().collect::<Vec<_>>()
        });
        assert_eq!(got.len(), if is_frozen { 3 } else { 4 });
        got.iter().zip(&expected).for_each(|(got, expected)| assert_close(got, expected));
    }
}

#[test]
fn a_step_or_training_unpacks_a_learned_weight_and_not_a_frozen_one() {
    railgrad::manual_seed(3);
    let x = Tensor::randn([4, 33]);
    let [expected, got] = twins(DType::F32, true).map(|layer| {
        let mut optimizer = optim::Sgd::new(layer.parameters(), 0.1);
        layer.forward(&x).square().mean().backward(None);
        optimizer.step();
        assert!(!layer.weight.is_packed());
        layer.weight.get().detach()
    });
    assert_close(&got, &expected);

    let [plain, mut packed] = twins(DType::F32, false);
    packed.freeze();
    packed.train();
    assert!(packed.weight.is_packed());
    packed.unfreeze();
    packed.train();
    assert!(!packed.weight.is_packed() && packed.weight.get().equal(&plain.weight.get()));
}

#[test]
fn a_table_that_is_tied_to_a_head_stays_a_tensor() {
    #[derive(Module)]
    struct Net {
        table: nn::Embedding,
        twice: [Linear; 2],
        head: Linear,
    }
    let table = nn::Embedding::new(300, 8);
    let inner = Linear::new(8, 8);
    let head = Linear::from_params(table.weight.tied(), None);
    let mut net = Net { table, twice: [inner.share(), inner], head };
    net.pack_weights();
    assert!(net.twice[0].weight.is_packed() && !net.head.weight.is_packed());
}

#[test]
fn an_input_that_does_not_fit_gets_the_same_message() {
    let [plain, packed] = twins(DType::F32, false);
    for x in [Tensor::ones([2, 5]), Tensor::ones_with([33], DType::F64), Tensor::from(1.0)] {
        assert_eq!(panic_of(|| packed.forward(&x)), panic_of(|| plain.forward(&x)));
    }
}
