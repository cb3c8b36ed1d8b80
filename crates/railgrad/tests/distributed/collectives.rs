//! `World`: its calls on every dtype, layout and size, and its share of the cores.

use crate::launch::{
    assert_panics, assert_same_on_all, bits, on_ranks, on_ranks_with, shared_path,
};
use railgrad::distributed::{ReduceOp, World};
use railgrad::prelude::*;
use railgrad::{Generator, num_threads};
use std::{fs, thread, time::Duration};

const DTYPES: [DType; 13] = {
    use DType::*;
    [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64]
};

/// Numbers from 0 to 3, so that every result is exact, in each kind of layout.
fn samples(rank: usize, dtype: DType) -> [Tensor; 7] {
    let x = Generator::new(rank as u64).run(|| Tensor::randint(0, 4, [5, 7])).to_dtype(dtype);
    let (row, element) = (x.select(0, 1), x.select(0, 1).select(0, 2));
    [x.t(), x.select(1, 3), row.expand([3, 7]), x.narrow(0, 0, 0), row.narrow(0, 1, 2), element, x]
}

#[test]
fn calls_work_on_every_dtype_and_layout() {
    on_ranks(&[1, 3], |world| {
        for (dtype, case) in DTYPES.into_iter().flat_map(|dtype| (0..7).map(move |i| (dtype, i))) {
            let all = Vec::from_iter((0..world.size()).map(|r| samples(r, dtype)[case].clone()));
            let own = &all[world.rank()];
            let check = |got: &Tensor, wanted: &Tensor| {
                assert_eq!((got.dtype(), got.dims()), (dtype, own.dims()));
                assert_eq!(bits(got), bits(&wanted.to_dtype(dtype)), "{dtype}, case {case}");
            };
            let stacked = Tensor::stack(&all, 0).to_dtype(DType::F64);
            check(&world.all_reduce(own, ReduceOp::Sum), &stacked.sum_dims(0, false));
            check(&world.all_reduce(own, ReduceOp::Min), &stacked.amin_dims(0, false));
            check(&world.all_reduce(own, ReduceOp::Max), &stacked.amax_dims(0, false));
            let product = stacked.unbind(0).into_iter().reduce(|a, b| a * b).unwrap();
            check(&world.all_reduce(own, ReduceOp::Product), &product);
            if dtype.is_float() {
                let mean = stacked.sum_dims(0, false) / world.size();
                check(&world.all_reduce(own, ReduceOp::Mean), &mean);
            }
            check(&world.broadcast(own, world.size() - 1), &all[world.size() - 1]);
            let gathered = world.all_gather(own);
            assert_eq!(gathered.len(), all.len());
            gathered.iter().zip(&all).for_each(|(got, wanted)| check(got, wanted));
        }
    });
}

#[test]
fn reductions_keep_nans_wrap_integers_and_round_halves_once() {
    on_ranks(&[3], |world| {
        let rank = world.rank();
        let x =
            Tensor::from(Vec::from_iter((0..3).map(|i| if i == rank { f32::NAN } else { 1.0 })));
        for op in [ReduceOp::Min, ReduceOp::Max, ReduceOp::Sum] {
            assert!(world.all_reduce(&x, op).data().iter().all(|x| x.is_nan()));
        }
        let sum = |x: Tensor| world.all_reduce(&x, ReduceOp::Sum);
        assert_eq!(sum(Tensor::from(200).to_dtype(DType::U8)).item::<u8>(), 88);
        assert_eq!(sum(Tensor::from(i64::MAX)).item::<i64>(), i64::MAX - 2);
        assert_eq!(sum(Tensor::from([256, 1, 1][rank]).to_dtype(DType::BF16)).value(), 258.0);
        let large = Tensor::from(60_000).to_dtype(DType::F16);
        assert_eq!(world.all_reduce(&large, ReduceOp::Mean).value(), 60_000.0);
        let top = Tensor::from_data(vec![[1, u64::MAX, 2][rank]], [1]).unwrap();
        assert_eq!(world.all_reduce(&top, ReduceOp::Max).to_vec::<u64>(), [u64::MAX]);
        assert!(!sum(Tensor::ones([1]).with_requires_grad()).requires_grad());
    });
}

#[test]
fn tensors_of_many_messages_arrive_whole_and_are_summed_in_rank_order() {
    on_ranks(&[3], |world| {
        let all = [0, 1, 2].map(|rank| Generator::new(rank).run(|| Tensor::randn([1_200_001])));
        let own = &all[world.rank()];
        assert!(world.all_reduce(own, ReduceOp::Sum).equal(&(&all[0] + &all[1] + &all[2])));
        assert!(world.all_gather(own).iter().zip(&all).all(|(got, wanted)| got.equal(wanted)));
    });
}

#[test]
#[ignore = "needs 10 GB of memory, and a release build"]
fn tensors_may_have_over_two_to_the_31_elements() {
    on_ranks(&[2], |world| {
        // A prime period, so that a piece in the wrong place shows.
        const PERIOD: usize = 251;
        let rows = (1 << 31) / PERIOD + 1000;
        let row =
            |factor: usize| (Tensor::arange(0, PERIOD as i64, 1) * factor).to_dtype(DType::U8);
        let check = |x: &Tensor, factor| {
            let (all, row) = (x.as_slice::<u8>().unwrap(), row(factor).to_vec::<u8>());
            assert!(all.len() == rows * PERIOD && all.chunks(PERIOD).all(|chunk| chunk == row));
        };
        let own = row(world.rank() + 1).expand([rows, PERIOD]);
        check(&world.all_reduce(&own, ReduceOp::Sum), 3);
        check(&world.broadcast(&own, 1), 2);
        world.all_gather(&own).iter().zip([1, 2]).for_each(|(x, factor)| check(x, factor));
    });
}

#[test]
fn gathered_and_broadcast_tensors_bring_their_own_shapes() {
    on_ranks(&[3], |world| {
        let of = |rank: usize| Tensor::full_with(vec![2; rank], rank as i64, DTYPES[rank + 1]);
        let facts = |x: &Tensor| (x.dtype(), x.dims().to_vec(), bits(x));
        let own = of(world.rank());
        assert!(world.all_gather(&own).iter().map(facts).eq((0..3).map(|rank| facts(&of(rank)))));
        assert_eq!(facts(&world.broadcast(&own, 2)), facts(&of(2)));
    });
}

#[test]
fn a_barrier_waits_for_the_last_rank() {
    on_ranks(&[3], |world| {
        if world.rank() == 2 {
            thread::sleep(Duration::from_millis(300));
            fs::write(shared_path("arrived"), "").unwrap();
        }
        world.barrier();
        assert!(shared_path("arrived").exists());
    });
}

#[test]
fn ranks_out_of_step_all_panic_and_can_go_on() {
    on_ranks(&[2], |world| {
        let (rank, one) = (world.rank(), Tensor::ones([1]));
        let sum = |x: Tensor| world.all_reduce(&x, ReduceOp::Sum);
        assert_panics(&["f32 [2]", "f32 [3]"], || sum(Tensor::ones([2 + rank])));
        assert_panics(&["f32", "i32"], || sum(one.to_dtype([DType::F32, DType::I32][rank])));
        assert_panics(&["Min", "Max"], || {
            world.all_reduce(&one, [ReduceOp::Min, ReduceOp::Max][rank])
        });
        assert_panics(&["from rank 0", "from rank 1"], || world.broadcast(&one, rank));
        assert_panics(&["barrier", "all_gather"], || match rank {
            0 => world.barrier(),
            _ => drop(world.all_gather(&one)),
        });
        assert_panics(&["no rank 2"], || world.broadcast(&one, 2));
        assert_panics(&["floats"], || world.all_reduce(&Tensor::from(1), ReduceOp::Mean));
        assert!(World::new().unwrap_err().to_string().contains("once"));
        assert_eq!(sum(one.clone()).value(), 2.0);
        assert_same_on_all(&world, &one);
    });
}

fn cores() -> usize {
    railgrad_kernels::threads::Cores::detect().threads().min(256)
}

#[test]
fn unbound_ranks_share_out_the_cores() {
    on_ranks(&[1, 2], |world| assert_eq!(num_threads(), (cores() / world.size()).max(1)));
}

#[test]
fn bound_ranks_keep_what_they_were_given() {
    let flags = ["--bind-to", "core:overload-allowed"];
    on_ranks_with(&[2], &flags, |_| assert_eq!(num_threads(), cores()));
}

#[test]
fn a_chosen_thread_count_stays() {
    let flags = ["--bind-to", "none", "-x", "RAILGRAD_NUM_THREADS=2"];
    on_ranks_with(&[2], &flags, |_| assert_eq!(num_threads(), 2));
}
