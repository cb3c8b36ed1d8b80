//! Gradients of tables that are held as rows, and all that meets them.

use crate::modules::same_state;
use crate::support::{assert_close, panic_of};
use railgrad::autograd::{BackwardOptions, checkpoint, detect_anomaly, grad, grad_with};
use railgrad::nn::{BagMode, Embedding, EmbeddingBag, Param};
use railgrad::optim::*;
use railgrad::prelude::*;

fn table() -> Embedding {
    Embedding::from_param(Param::new(Tensor::arange(0, 12, 1).reshape([6, 2]) / 8.0)).sparse(true)
}

fn pull(table: &Embedding, ids: &[i64]) {
    table.forward(&Tensor::from(ids.to_vec())).sum().backward(None);
}

/// The ids of a sparse gradient, and the first element of each of its rows.
fn rows(weight: &Param) -> (Vec<i64>, Vec<f32>) {
    let (ids, rows) = weight.sparse_grad().expect("a sparse gradient");
    (ids.to_vec(), rows.select(1, 0).to_vec())
}

#[test]
fn rows_add_up_over_lookups_and_passes_and_reading_them_changes_nothing() {
    let table = table().padding_idx(0);
    let lookups = (0..20).map(|id| table.forward(&Tensor::from([id % 2, 4]).to_dtype(DType::U8)));
    lookups.sum::<Tensor>().backward(None);
    assert_eq!(table.weight.grad().unwrap().select(1, 1).data(), [0.0, 10.0, 0.0, 0.0, 20.0, 0.0]);
    pull(&table, &[5, 1]);
    assert_eq!(rows(&table.weight), (vec![1, 4, 5], vec![11.0, 20.0, 1.0]));
    assert_eq!(table.weight.get().grad().unwrap().sum().value(), 64.0);
    assert!(table.deep_copy().weight.grad().is_none());
    table.zero_grad();
    assert!(table.weight.grad().is_none() && table.weight.sparse_grad().is_none());
}

#[test]
fn a_batch_of_padding_alone_is_a_step_that_moves_nothing() {
    let table = table().padding_idx(3);
    let before = table.state_dict();
    let mut optimizer = SparseAdam::new(table.parameters(), 0.1);
    for ids in [&[3, 3][..], &[]] {
        pull(&table, ids);
        assert_eq!(clip_grad_norm(table.parameters(), 1.0), 0.0);
        optimizer.step();
    }
    assert!(same_state(&table.state_dict(), &before));
}

#[test]
fn a_dense_use_makes_the_gradient_dense_which_sparse_adam_refuses() {
    let ids = Tensor::from([1, 1]);
    let orders: [fn(Tensor, Tensor); 3] = [
        |rows, head| (rows + head).backward(None),
        |rows, head| [rows, head].iter().for_each(|loss| loss.backward(None)),
        |rows, head| [head, rows].iter().for_each(|loss| loss.backward(None)),
    ];
    for backward in orders {
        let table = table();
        backward(table.forward(&ids).sum(), table.weight.get().t().sum());
        assert!(table.weight.sparse_grad().is_none());
        assert_eq!(
            table.weight.grad().unwrap().select(1, 0).data(),
            [1.0, 3.0, 1.0, 1.0, 1.0, 1.0]
        );
        let mut optimizer = SparseAdam::new(table.parameters(), 0.1);
        assert!(panic_of(|| optimizer.step()).contains("is dense"));
    }
    let dense = Embedding::new(5000, 2);
    pull(&dense, &[1]);
    assert!(dense.weight.sparse_grad().is_none());
    assert!(panic_of(|| SparseAdam::new(dense.parameters(), 0.1).step()).contains("sparse(true)"));
}

#[test]
fn a_hook_sees_every_element_and_what_it_leaves_is_sparse() {
    let table = table();
    let hook = table.weight.register_hook(|grad| Some(grad.roll(1, 0) * 2));
    pull(&table, &[2]);
    assert_eq!(rows(&table.weight), (vec![2, 3], vec![0.0, 2.0]));
    hook.remove();
    pull(&table, &[2]);
    assert_eq!(rows(&table.weight), (vec![2, 3], vec![1.0, 2.0]));
}

#[test]
fn rows_stay_sparse_through_clipping_checkpoints_anomaly_checks_and_widening() {
    let table = table();
    let shared = table.share();
    let ids = Tensor::from([4, 0, 4]);
    detect_anomaly(|| checkpoint(move |ids| shared.forward(&ids[0]), &[&ids]).sum().backward(None));
    assert!((clip_grad_norm(table.parameters(), 10f64.sqrt() / 2.0) - 10f64.sqrt()).abs() < 1e-6);
    clip_grad_value(table.parameters(), 0.75);
    assert_close(
        &table.weight.grad().unwrap().select(1, 0),
        &Tensor::from([0.5, 0.0, 0.0, 0.0, 0.75, 0.0]),
    );
    assert_eq!(rows(&table.weight).0, [0, 4]);

    let half = Param::widening(Tensor::ones_with([3, 1], DType::BF16));
    let mut half = Embedding::from_param(half).sparse(true);
    pull(&half, &[1; 512]);
    half.train();
    assert_eq!(half.weight.sparse_grad().unwrap().1.dtype(), DType::F32);
    assert_eq!(rows(&half.weight), (vec![1], vec![512.0]));
}

#[test]
fn grad_gives_dense_gradients_of_any_order_and_leaves_none() {
    let table = table().padding_idx(0);
    let weight = table.weight.get();
    let loss = || table.forward(&Tensor::from([2, 0, 2])).exp().sum();
    let expected =
        weight.detach().exp() * Tensor::from([0.0, 0.0, 2.0, 0.0, 0.0, 0.0]).unsqueeze(1);
    assert_close(&grad(&loss(), &[&weight])[0], &expected);
    let slope = grad_with(&loss(), &[&weight], BackwardOptions::new().create_graph(true)).remove(0);
    assert!(table.weight.grad().is_none());
    slope.sum().backward(None);
    assert_close(&table.weight.grad().unwrap(), &expected);
}

#[test]
fn a_bag_has_the_same_gradients_whether_sparse_or_dense_and_in_any_size_of_table() {
    let ids = Tensor::from([[4, 1, 4], [0, 0, 0], [1, 0, 3]]);
    let values = Tensor::randn([2000, 3]);
    for mode in [BagMode::Sum, BagMode::Mean, BagMode::Max] {
        let [small, large, sparse] =
            [(5, false), (2000, false), (2000, true)].map(|(rows, sparse)| {
                let bag = EmbeddingBag::from_param(Param::new(values.narrow(0, 0, rows)));
                let bag = bag.mode(mode).padding_idx(0).sparse(sparse);
                let weights = (&ids + 0.5).with_requires_grad();
                let sums = bag.forward_with(&ids, None, (mode == BagMode::Sum).then_some(&weights));
                sums.sin().sum().backward(None);
                assert_eq!(
                    bag.weight.sparse_grad().map(|(ids, _)| ids.to_vec::<i64>()),
                    sparse.then(|| vec![1, 3, 4])
                );
                let of_weights = weights.grad().unwrap_or(weights.zeros_like());
                Tensor::cat(
                    &[sums.detach(), of_weights, bag.weight.grad().unwrap().narrow(0, 0, 5)],
                    0,
                )
            });
        assert_close(&large, &small);
        assert_close(&sparse, &small);
    }
}

#[test]
fn every_other_optimizer_steps_on_rows_exactly_as_on_the_dense_gradient() {
    type Kind = fn(Vec<Param>) -> Box<dyn Optimizer>;
    let kinds: [Kind; 8] = [
        |all| Box::new(Sgd::new(all, 0.1)),
        |all| Box::new(Sgd::new(all, 0.1).weight_decay(0.1).maximize(true)),
        |all| Box::new(Adagrad::new(all, 0.1)),
        |all| Box::new(Adagrad::new(all, 0.1).weight_decay(0.1)),
        |all| Box::new(AdamW::new(all, 0.1).amsgrad(true)),
        |all| Box::new(RmsProp::new(all, 0.1).momentum(0.5)),
        |all| Box::new(Muon::new(all, 0.1).ns_steps(1)),
        |all| Box::new(Lbfgs::new(all, 0.1)),
    ];
    // Rows that straddle the kernel's pieces, rows longer than those, and a table that lies transposed.
    let starts = [
        Tensor::randn([3000, 7]),
        Tensor::randn([9, 9000]).to_dtype(DType::F64),
        Tensor::randn([7, 3000]).t(),
        Tensor::randn([3000, 7]).to_dtype(DType::BF16),
    ];
    for (start, kind) in starts.iter().flat_map(|start| kinds.map(|kind| (start, kind))) {
        let count = start.dims()[0];
        let batches = Tensor::cat(
            &[
                Tensor::randint(0, count as i64, [3, count / 4]),
                Tensor::from([[1170 % count as i64]; 3]),
            ],
            1,
        );
        let [whole, dense, sparse] = [None, Some(false), Some(true)].map(|sparse| {
            let mut table =
                Embedding::from_param(Param::new(start.clone())).sparse(sparse == Some(true));
            let mut optimizer = kind(table.parameters());
            for (step, ids) in batches.unbind(0).iter().enumerate() {
                table.forward(ids).square().sum().backward(None);
                if sparse.is_none() {
                    table.weight.set_grad(table.weight.grad().unwrap());
                }
                optimizer.step();
                optimizer.zero_grad();
                // The state and the master values must follow a write and a cast.
                match step {
                    0 => table.weight.update(|value| *value *= 0.5),
                    _ => table.to_dtype(DType::F32),
                }
            }
            table.state_dict()
        });
        assert!(same_state(&dense, &whole) && same_state(&sparse, &whole), "{:?}", start.dims());
    }
}
