//! `DataParallel` and sharded loaders, against one process that sees every sample.

use crate::launch::{Outcome, assert_panics, assert_same_on_all, bits, launch, on_ranks};
use railgrad::data::{self, DataLoader};
use railgrad::distributed::{DataParallel, ReduceOp};
use railgrad::nn::{Buffer, Param};
use railgrad::prelude::*;
use railgrad::{CloseOptions, Generator, manual_seed};
use std::collections::BTreeMap;

/// It has a tied and a frozen parameter, and one that is never used.
#[derive(Module)]
struct Net {
    first: nn::Linear,
    frozen: nn::Linear,
    unused: Param,
    last: nn::Linear,
}

impl Net {
    fn new() -> Self {
        let (first, mut frozen) = (nn::Linear::new(3, 3), nn::Linear::new(3, 3));
        frozen.freeze();
        let last = nn::Linear::from_params(first.weight.tied(), None);
        let mut net = Self { first, frozen, unused: Param::new(Tensor::randn([2])), last };
        net.to_dtype(DType::F64);
        net
    }

    fn loss(&self, x: &Tensor) -> Tensor {
        self.last.forward(&self.frozen.forward(&self.first.forward(x).tanh())).square().mean()
    }
}

fn inputs(rows: usize) -> Tensor {
    Generator::new(5).run(|| Tensor::randn([rows, 3])).to_dtype(DType::F64)
}

#[track_caller]
fn assert_close(got: &Tensor, wanted: &Tensor) {
    let tight = CloseOptions::new().rtol(1e-10).atol(1e-13);
    assert!(got.allclose_with(wanted, tight), "got {got}, but wanted {wanted}");
}

#[track_caller]
fn assert_same_grads(model: &impl Module, alone: &impl Module) {
    for (got, wanted) in model.parameters().iter().zip(alone.parameters()) {
        assert_eq!(got.grad().is_some(), wanted.grad().is_some());
        got.grad().iter().zip(wanted.grad()).for_each(|(got, wanted)| assert_close(got, &wanted));
    }
}

#[test]
fn any_number_of_ranks_follows_one_process_through_uneven_batches() {
    on_ranks(&[1, 2, 4], |world| {
        manual_seed(world.rank() as u64);
        let (model, alone) = (Net::new(), Generator::new(0).run(Net::new));
        let mut parallel = DataParallel::new(&world, &model).unwrap().bucket_bytes(24);
        let mut optimizers = [&model, &alone].map(|net| optim::AdamW::new(net.parameters(), 0.01));
        // Batches of 7, 7 and 1, so that some ranks get no sample of the last.
        let loader = || DataLoader::new(inputs(15)).batch_size(7).shuffle(true).seed(1);
        let (sharded, whole) = (loader().shard(&world).prefetch(1), loader());
        for _ in 0..3 {
            for ((share, samples), batch) in sharded.iter().counted().zip(&whole) {
                parallel.backward(&model.loss(&share), samples);
                alone.loss(&batch).backward(None);
                assert_same_grads(&model, &alone);
                optim::clip_grad_norm(model.parameters(), 0.1);
                optim::clip_grad_norm(alone.parameters(), 0.1);
                optimizers.iter_mut().for_each(Optimizer::step);
                optimizers.iter_mut().for_each(Optimizer::zero_grad);
            }
        }
        for (name, weights) in model.state_dict() {
            assert_close(&weights, &alone.state_dict()[&name]);
            assert_same_on_all(&world, &weights);
        }
    });
}

#[test]
fn gradients_accumulate_over_batches_whether_or_not_each_is_sent() {
    on_ranks(&[2], |world| {
        let model = Net::new();
        let mut parallel = DataParallel::new(&world, &model).unwrap().bucket_bytes(1);
        let (alone, x) = (model.deep_copy(), inputs(12));
        alone.loss(&x).backward(None);
        let own = x.chunk(2, 0)[world.rank()].chunk(3, 0);
        for sends_each in [false, true] {
            model.zero_grad();
            for (i, x) in own.iter().enumerate() {
                let loss = model.loss(x) / 3;
                if sends_each || i == 2 { parallel.backward(&loss, 6) } else { loss.backward(None) }
            }
            assert_same_grads(&model, &alone);
        }
    });
}

fn grads(params: &[Param]) -> Vec<Option<f32>> {
    params.iter().map(|param| param.grad().map(|grad| grad.sum().value())).collect()
}

#[test]
fn ranks_may_use_different_parameters_in_different_orders() {
    on_ranks(&[2], |world| {
        let dtypes = [DType::F32, DType::BF16, DType::F16, DType::F64];
        let params = dtypes.map(|dtype| Param::new(Tensor::ones_with([1], dtype)));
        let term = |i: usize, factor: f64| (params[i].get() * factor).to_dtype(DType::F32);
        for bytes in [1, 1 << 20] {
            let mut parallel = DataParallel::new(&world, &params).unwrap().bucket_bytes(bytes);
            for _ in 0..2 {
                params.zero_grad();
                let (a, b) = [(0, 1), (2, 0)][world.rank()];
                parallel.backward(&(term(a, 2.0) + term(b, 4.0)), 1);
                assert_eq!(grads(&params), [Some(3.0), Some(2.0), Some(1.0), None]);
            }
            // A rank without samples does not count, be it without a loss or with a NaN.
            for has_loss in [false, true] {
                params.zero_grad();
                match world.rank() {
                    0 if has_loss => parallel.backward(&(term(0, f64::NAN) + term(1, 1.0)), 0),
                    0 => parallel.average_gradients(0),
                    _ => parallel.backward(&term(0, 5.0), 3),
                }
                assert_eq!(grads(&params), [Some(5.0), None, None, None]);
            }
        }
    });
}

#[test]
fn hooks_nested_passes_and_later_changes_to_the_model_are_honoured() {
    on_ranks(&[2], |world| {
        let mut params = [[1, 2], [0, 2]].map(|dims| Param::new(Tensor::ones(dims)));
        let mut parallel = DataParallel::new(&world, &params).unwrap().bucket_bytes(1);
        let factor = 1 + 2 * world.rank();
        let loss = |params: &[Param]| params[0].get().mean() * factor + params[1].get().sum();

        let hook = params[0].register_hook(|grad| Some(grad * 10));
        parallel.backward(&loss(&params), 1);
        assert_eq!(grads(&params), [Some(20.0), Some(0.0)]);
        hook.remove();

        params.zero_grad();
        let (outer, inner) = (loss(&params), params[0].get().mean() * 8);
        if world.rank() == 1 {
            outer.register_hook(move |_| {
                inner.backward(None);
                None
            });
        }
        parallel.backward(&outer, 1);
        assert_eq!(grads(&params), [Some(6.0), Some(0.0)]);

        params.to_dtype(DType::F64);
        params[1].set_requires_grad(false);
        parallel.backward(&loss(&params), 1);
        assert_eq!(grads(&params), [Some(2.0), None]);

        params[1].set_requires_grad(world.rank() == 0);
        assert_panics(&["`1` is f64 [0, 2] on rank 0, but frozen"], || {
            parallel.average_gradients(1)
        });
    });
}

#[test]
fn a_bucket_leaves_before_the_pass_ends() {
    // A barrier in mid-pass shows what has been sent by then: the ranks fall out of step over it.
    let outcomes = launch(&[2], &[], |world| {
        let [late, early] = [0, 1].map(|_| Param::new(Tensor::ones([1])));
        let mut parallel = DataParallel::new(&world, &[&late, &early]).unwrap().bucket_bytes(1);
        let (hidden, uses_early) = (late.get() * 2, world.rank() == 1);
        let others = world.clone();
        hidden.register_hook(move |_| {
            others.barrier();
            None
        });
        parallel.backward(&if uses_early { hidden * early.get() } else { hidden }, 1);
    });
    for Outcome { output, .. } in outcomes {
        assert!(
            output.contains("rank 0 is in barrier, but rank 1 in gradient bucket 0"),
            "{output}"
        );
    }
}

#[test]
fn buffers_are_those_of_rank_0_from_the_start_and_after_each_step() {
    on_ranks(&[2], |world| {
        #[derive(Module)]
        struct Model(nn::BatchNorm, Buffer);
        let flags = |rank: usize| Tensor::from([rank == 0, rank == 1]);
        let model = Model(nn::BatchNorm::new(3), Buffer::non_persistent(flags(world.rank())));
        let mut parallel = DataParallel::new(&world, &model).unwrap();
        assert!(model.1.get().equal(&flags(0)));

        let alone = nn::BatchNorm::new(3);
        let batches = inputs(8).to_dtype(DType::F32).chunk(2, 0);
        for _ in 0..2 {
            if world.rank() == 1 {
                model.1.update(|flags| flags.set(&[1], true));
            }
            parallel.backward(&model.0.forward(&batches[world.rank()]).sum(), 4);
            drop(alone.forward(&batches[0]));
            assert!(model.1.get().equal(&flags(0)));
            for (name, value) in alone.state_dict() {
                assert_eq!(bits(&model.0.state_dict()[&name]), bits(&value), "{name}");
            }
        }
    });
}

#[test]
fn models_that_differ_are_refused_by_name_and_left_as_they_were() {
    on_ranks(&[3], |world| {
        type Model = BTreeMap<&'static str, Param>;
        type Change<'a> = &'a dyn Fn(&mut Model);
        let param = |dims: &[usize]| Param::new(Tensor::full(dims, world.rank() as f64));
        let refusal = |change: Change| {
            let mut model = Model::from([("bias", param(&[2])), ("scale", param(&[2]))]);
            if world.rank() == 2 {
                change(&mut model);
            }
            let error = DataParallel::new(&world, &model).unwrap_err().to_string();
            assert_eq!(model["bias"].get().data(), [world.rank() as f32; 2]);
            error
        };
        let cases: [(&str, Change); 6] = [
            ("`scale` is f32 [2] on rank 0, but f32 [2, 1] on rank 2", &|model| {
                model.insert("scale", param(&[2, 1]));
            }),
            ("`scale` is f32 [2] on rank 0, but absent", &|model| drop(model.remove("scale"))),
            ("`extra` is absent on rank 0", &|model| drop(model.insert("extra", param(&[])))),
            ("`bias` is f32 [2] on rank 0, but bf16", &|model| model.to_dtype(DType::BF16)),
            ("`bias` is f32 [2] on rank 0, but frozen", &|model| model.freeze()),
            ("`scale` is f32 [2] on rank 0, but tied to `bias`", &|model| {
                model.insert("scale", model["bias"].tied());
            }),
        ];
        for (words, change) in cases {
            let error = refusal(change);
            assert!(error.contains(words), "{error}");
        }
    });
}

#[test]
fn shards_cover_each_sample_once_in_equal_steps_whatever_the_ranks_seeds() {
    on_ranks(&[4], |world| {
        manual_seed(world.rank() as u64);
        for (len, batch) in [(0, 4), (3, 8), (9, 4), (10, 1), (23, 6)] {
            let dataset = data::from_fn(len, |i| (Tensor::from(i as i64), Tensor::rand([])));
            let loader = DataLoader::new(dataset).batch_size(batch).shuffle(true).shard(&world);
            let (mut seen, mut steps) = (Tensor::zeros([len]), 0);
            for ((indices, noise), samples) in loader.iter().counted() {
                assert_eq!(indices.numel(), samples.max(1));
                for &index in &indices.to_vec::<i64>()[..samples] {
                    seen.data_mut()[index as usize] += 1.0;
                }
                let noises = world.all_gather(&noise);
                assert_eq!(
                    noises.iter().filter(|other| other.data()[0] == noise.data()[0]).count(),
                    1
                );
                steps += 1;
            }
            assert_eq!((steps, loader.len()), (len.div_ceil(batch), steps));
            assert_eq!(world.all_reduce(&seen, ReduceOp::Sum).data(), vec![1.0; len]);
        }
        let loader = DataLoader::new(Tensor::ones([5 + world.rank() / 3])).shard(&world);
        assert_panics(&["samples is 5 on rank 0, but 6 on rank 3"], || loader.iter());
    });
}

#[test]
fn a_sparse_gradient_stays_sparse_until_some_rank_has_a_dense_one() {
    on_ranks(&[1, 3], |world| {
        let [model, alone] = [(); 2].map(|()| {
            let mut table = Generator::new(0).run(|| nn::Embedding::new(9, 2).sparse(true));
            table.to_dtype(DType::F64);
            table
        });
        let mut parallel = DataParallel::new(&world, &model).unwrap();
        let mut optimizers =
            [&model, &alone].map(|net| optim::SparseAdam::new(net.parameters(), 0.1));
        // The last batch leaves some ranks without a sample.
        let loader = || DataLoader::new(Tensor::from([4, 1, 4, 7, 0, 1, 8, 8, 2])).batch_size(4);
        for ((share, samples), batch) in loader().shard(&world).iter().counted().zip(&loader()) {
            parallel.backward(&model.forward(&share).sin().mean(), samples);
            alone.forward(&batch).sin().mean().backward(None);
            assert_same_grads(&model, &alone);
            optimizers.iter_mut().for_each(Optimizer::step);
            optimizers.iter_mut().for_each(Optimizer::zero_grad);
            assert_close(&model.weight.get(), &alone.weight.get());
        }
        let read =
            if world.rank() == 0 { model.weight.get() } else { model.forward(&Tensor::from([0])) };
        parallel.backward(&read.sum(), 1);
        let grad = model.weight.grad().unwrap();
        assert!(model.weight.sparse_grad().is_none());
        assert_eq!(
            [0, 1].map(|row| grad.get_as::<f64>(&[row, 0])),
            [1.0, 1.0 / world.size() as f64]
        );
    });
}

#[test]
#[cfg(feature = "quant")]
fn quantised_weights_travel_as_blocks() {
    use railgrad::quant::Format;
    let layer = |seed: usize, format| {
        let mut layer = Generator::new(seed as u64).run(|| nn::Linear::new(32, 32));
        layer.quantize(format).unwrap();
        layer
    };
    on_ranks(&[2], |world| {
        let own = layer(world.rank(), Format::Q4_0);
        drop(DataParallel::new(&world, &own).unwrap());
        assert_eq!(own.weight.format(), Some(Format::Q4_0));
        assert!(own.weight.get().equal(&layer(0, Format::Q4_0).weight.get()));

        let mixed = layer(0, [Format::Q4_0, Format::Q8_0][world.rank()]);
        let refusal = DataParallel::new(&world, &mixed).err().unwrap().to_string();
        assert!(refusal.contains("in Q4_0 on rank 0"), "{refusal}");
    });
}
