//! The workloads that record gradients. candle's fused softmax, layer norm and attention have no
//! gradient, so these use the composed ones.

use super::{call, causal_mask, rand, uniform};
use crate::{BATCH, BLOCKS, CONTEXT, Call, GPT_PARAMETERS, HEADS, VOCABULARY, WIDTH, Workload};
use candle_core::{D, DType, Device, Module, Result, Tensor, Var};
use candle_nn::ops::{layer_norm_slow, softmax};
use candle_nn::{AdamW, Conv2d, Conv2dConfig, Embedding, Linear, Optimizer, ParamsAdamW};

pub const WORKLOADS: &[Workload] = &[
    ("autograd/chain", chain),
    ("train/tiny_mlp", || train(|vars| vars.mlp(&[64, 32, 10]), rand(&[32, 64]), 32, 10)),
    ("train/mlp", || train(|vars| vars.mlp(&[784, 512, 256, 10]), rand(&[128, 784]), 128, 10)),
    ("train/cnn", || train(Vars::cnn, rand(&[64, 1, 28, 28]), 64, 10)),
    ("train/gpt", || {
        train(Vars::gpt, integers(VOCABULARY, &[BATCH, CONTEXT]), BATCH * CONTEXT, VOCABULARY)
    }),
];

fn chain() -> Call {
    let leaves = [rand(&[16]), uniform(0.999, 1.001, &[16]), rand(&[16])];
    call(leaves.map(|leaf| Var::from_tensor(&leaf).unwrap()), |[x, w, b]| {
        let y = (0..1000).try_fold(x.as_tensor().clone(), |y, _| y.mul(w)?.add(b))?;
        y.sum_all()?.backward()
    })
}

fn integers(bound: usize, dims: &[usize]) -> Tensor {
    uniform(0.0, bound as f32, dims).to_dtype(DType::U32).unwrap()
}

type Model = Box<dyn Fn(&Tensor) -> Result<Tensor>>;

/// One step on a fixed batch.
fn train(build: fn(&mut Vars) -> Model, batch: Tensor, rows: usize, classes: usize) -> Call {
    let mut vars = Vars::default();
    let (model, labels) = (build(&mut vars), integers(classes, &[rows]));
    let loss = move || candle_nn::loss::cross_entropy(&model(&batch)?, &labels);
    // An op without a gradient cuts the graph silently, and would make the step look fast.
    let grads = loss().unwrap().backward().unwrap();
    assert!(vars.0.iter().all(|var| grads.get(var).is_some()), "a parameter has no gradient");

    let mut optimizer = AdamW::new(vars.0, ParamsAdamW { lr: 1e-6, ..Default::default() }).unwrap();
    Box::new(move || optimizer.backward_step(&loss().unwrap()).unwrap())
}

/// Builds layers, and keeps their parameters.
#[derive(Default)]
struct Vars(Vec<Var>);

impl Vars {
    fn learn(&mut self, start: Tensor) -> Tensor {
        let var = Var::from_tensor(&start).unwrap();
        self.0.push(var.clone());
        var.into_inner()
    }

    /// A weight of shape `dims`, and its bias.
    fn affine(&mut self, dims: &[usize]) -> (Tensor, Option<Tensor>) {
        let bound = (dims[1..].iter().product::<usize>() as f32).sqrt().recip();
        let [weight, bias] = [dims, &dims[..1]].map(|d| self.learn(uniform(-bound, bound, d)));
        (weight, Some(bias))
    }

    fn linear(&mut self, inputs: usize, outputs: usize) -> Linear {
        let (weight, bias) = self.affine(&[outputs, inputs]);
        Linear::new(weight, bias)
    }

    fn norm(&mut self) -> Model {
        let [weight, bias] = [1f32, 0.0]
            .map(|start| self.learn(Tensor::new(&[start; WIDTH], &Device::Cpu).unwrap()));
        Box::new(move |x| layer_norm_slow(x, &weight, &bias, 1e-5))
    }

    fn mlp(&mut self, widths: &[usize]) -> Model {
        let layers: Vec<_> = widths.windows(2).map(|pair| self.linear(pair[0], pair[1])).collect();
        Box::new(move |x| {
            layers[1..].iter().try_fold(layers[0].forward(x)?, |x, layer| layer.forward(&x.relu()?))
        })
    }

    fn cnn(&mut self) -> Model {
        let convs = [[32, 1, 3, 3], [64, 32, 3, 3]].map(|dims| {
            let (weight, bias) = self.affine(&dims);
            Conv2d::new(weight, bias, Conv2dConfig { padding: 1, ..Default::default() })
        });
        let head = self.mlp(&[3136, 128, 10]);
        Box::new(move |x| {
            let stage = |x: Tensor, conv: &Conv2d| conv.forward(&x)?.relu()?.max_pool2d(2);
            head(&convs.iter().try_fold(x.clone(), stage)?.flatten_from(1)?)
        })
    }

    fn block(&mut self) -> Model {
        let (before_attention, before_mlp) = (self.norm(), self.norm());
        let [qkv, projection, up, down] =
            [(1, 3), (1, 1), (1, 4), (4, 1)].map(|(i, o)| self.linear(i * WIDTH, o * WIDTH));
        let (mask, scale) = (causal_mask(CONTEXT), ((WIDTH / HEADS) as f64).sqrt().recip());
        Box::new(move |x| {
            let thirds = qkv.forward(&before_attention(x)?)?;
            let heads = |third: usize| {
                let third = thirds.narrow(2, third * WIDTH, WIDTH)?;
                third.reshape((BATCH, CONTEXT, HEADS, ()))?.transpose(1, 2)?.contiguous()
            };
            let scores = (heads(0)? * scale)?.matmul(&heads(1)?.t()?)?.broadcast_add(&mask)?;
            let attended = softmax(&scores, D::Minus1)?.matmul(&heads(2)?)?;
            let x = (x + projection.forward(&attended.transpose(1, 2)?.reshape(x.shape())?)?)?;
            down.forward(&up.forward(&before_mlp(&x)?)?.gelu_erf()?)? + x
        })
    }

    fn gpt(&mut self) -> Model {
        let [tokens, positions] = [VOCABULARY, CONTEXT].map(|rows| {
            self.learn(Tensor::randn(0f32, 0.02, (rows, WIDTH), &Device::Cpu).unwrap())
        });
        let (embedding, head) = (Embedding::new(tokens.clone(), WIDTH), Linear::new(tokens, None));
        let blocks: Vec<_> = (0..BLOCKS).map(|_| self.block()).collect();
        let norm = self.norm();
        assert_eq!(self.0.iter().map(|var| var.elem_count()).sum::<usize>(), GPT_PARAMETERS);
        Box::new(move |ids| {
            let x = embedding.forward(ids)?.broadcast_add(&positions)?;
            let x = blocks.iter().try_fold(x, |x, block| block(&x))?;
            head.forward(&norm(&x)?.flatten_to(1)?)
        })
    }
}
