//! What jobs cost, counted in bytes: all that they ask for, which stands for their time, and the
//! most that they hold. These tests count the whole process's memory, so they take turns.

use railgrad::autograd::{BackwardOptions, Context, Function, checkpoint, grad, grad_with};
use railgrad::prelude::*;
use railgrad::{memory, set_num_threads};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The bytes that this thread has asked for, which the test harness's threads do not disturb.
    static ASKED: Cell<usize> = const { Cell::new(0) };
    /// From what size this thread's requests are rationed, and how many more of those are granted.
    static RATION: Cell<(usize, usize)> = const { Cell::new((usize::MAX, 0)) };
}

struct Counting;

// SAFETY: a request either fails or goes unchanged to the system allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match RATION.get() {
            (from, _) if layout.size() < from => {}
            (_, 0) => return std::ptr::null_mut(),
            (from, left) => RATION.set((from, left - 1)),
        }
        // SAFETY: the caller's promise.
        let pointer = unsafe { System.alloc(layout) };
        if !pointer.is_null() {
            ASKED.set(ASKED.get() + layout.size());
            PEAK.fetch_max(HELD.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        }
        pointer
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static GLOBAL: Counting = Counting;

/// While it lives, all work is this thread's, and no memory comes from the cache.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    set_num_threads(1);
    memory::set_cache_limit(0);
    turn
}

fn bytes_asked<R>(job: impl FnOnce() -> R) -> usize {
    let before = ASKED.get();
    job();
    ASKED.get() - before
}

fn peak_bytes<R>(job: impl FnOnce() -> R) -> usize {
    let before = HELD.load(Relaxed);
    PEAK.store(before, Relaxed);
    job();
    PEAK.load(Relaxed) - before
}

fn tracked(len: usize) -> Tensor {
    Tensor::ones([len]).with_requires_grad()
}

#[test]
fn grad_costs_the_same_whatever_lies_behind_its_inputs() {
    let _turn = turn();
    let [short, long] = [10, 1000].map(|steps| {
        // The two histories grow at different rates, and the last input has none.
        let mut x = tracked(4);
        let mut y = tracked(4);
        for _ in 0..steps {
            let options = BackwardOptions::new().create_graph(true);
            x = &x - grad_with(&x.sin(), &[&x], options).remove(0) * 0.01;
            y = &y + 1;
        }
        let fresh = tracked(4);
        bytes_asked(|| grad(&(&x * &y * &fresh), &[&x, &y, &fresh]))
    });
    assert!(long <= short, "{short} bytes, then {long}");
}

#[test]
fn a_recorded_gradient_is_freed_with_its_leaf() {
    let _turn = turn();
    let before = memory::stats().allocated;
    let recorded = BackwardOptions::new().create_graph(true);
    let x = tracked(1000);
    x.exp().backward_with(None, recorded);
    assert!(grad(&x.grad().unwrap(), &[&x])[0].equal(&x.exp()));
    let own_seed = tracked(1000);
    (&own_seed + 1).backward_with(Some(own_seed.clone()), recorded);
    drop((x, own_seed));
    assert_eq!(memory::stats().allocated, before);
}

const WIDTH: usize = 256;

/// Writes row `i` of a buffer from the one before it and a weight. It may give a term of the loss.
type Step = fn(&mut Tensor, usize, &Tensor) -> Option<Tensor>;

fn next_row(x: &Tensor, i: usize, w: &Tensor) -> Tensor {
    (x.select(0, i - 1) * w + 1.0).tanh()
}

/// Runs a recurrence forward and backward, and gives the gradient of its weight.
fn recurrence(rows: usize, step: Step) -> Tensor {
    let mut x = Tensor::zeros([rows, WIDTH]);
    let w = tracked(WIDTH);
    let terms: Vec<Tensor> = (1..rows).filter_map(|i| step(&mut x, i, &w)).collect();
    let loss = if terms.is_empty() { x.sum() } else { terms.iter().sum() };
    grad(&loss, &[&w]).remove(0)
}

/// Checks that four times the rows have about four times the `cost`, and the gradient is right.
#[track_caller]
fn assert_linear(cost: impl Fn(&dyn Fn()) -> usize, steps: &[Step]) {
    let w = tracked(WIDTH);
    let next = |row: &Tensor| Some((row * &w + 1.0).tanh());
    let rows = std::iter::successors(Some(Tensor::zeros([WIDTH])), next);
    let expected = grad(&rows.take(100).sum::<Tensor>(), &[&w]).remove(0);
    for (nth, &step) in steps.iter().enumerate() {
        recurrence(100, step).assert_close(&expected);
        let [few, many] = [100, 400].map(|rows| cost(&|| drop(recurrence(rows, step))));
        assert!(many < 5 * few, "recurrence {nth} takes {few} bytes, then {many}");
    }
}

struct Product;

impl Function for Product {
    fn forward(&self, context: &mut Context, inputs: &[Tensor]) -> Vec<Tensor> {
        inputs.iter().for_each(|input| context.save(input));
        vec![&inputs[0] * &inputs[1]]
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Vec<Option<Tensor>> {
        context.saved().iter().rev().map(|other| Some(other * &grads[0])).collect()
    }
}

#[test]
fn a_recurrence_into_a_buffer_takes_linear_time() {
    let _turn = turn();
    let steps: [Step; 10] = [
        |x, i, w| {
            let still_alive = x.select(0, i - 1);
            x.slice_assign(s![i], (&still_alive * w + 1.0).tanh());
            None
        },
        |x, i, w| {
            let still_alive = x.slice(s![i - 1..i]);
            x.index_assign(&[Tensor::from([i as i64])], (&still_alive * w + 1.0).tanh());
            None
        },
        |x, i, w| {
            let last = x.index_select(0, &Tensor::from([i as i64 - 1]));
            x.slice_assign(s![i], (last * w + 1.0).tanh());
            None
        },
        |x, i, w| {
            x.slice_assign(s![i], next_row(x, i, w));
            None
        },
        |x, i, w| {
            x.slice_assign(s![i], next_row(x, i, w));
            Some(x.select(0, i).sum())
        },
        |x, i, w| {
            x.index_assign(&[Tensor::from([i as i64])], next_row(x, i, w));
            None
        },
        |x, i, w| {
            x.slice_assign(s![i..i + 1], (x.narrow(0, i - 1, 1) * w + 1.0).tanh());
            None
        },
        |x, i, w| {
            if i == 1 {
                *x = x.t().contiguous();
            }
            x.slice_assign(s![.., i], (x.select(1, i - 1) * w + 1.0).tanh());
            None
        },
        |x, i, w| {
            let product = Product.apply(&[&x.select(0, i - 1), w]).remove(0);
            x.slice_assign(s![i], (product + 1.0).tanh());
            None
        },
        |x, i, w| {
            let row = checkpoint(|x| (&x[0] * &x[1] + 1.0).tanh(), &[&x.select(0, i - 1), w]);
            x.slice_assign(s![i], row);
            None
        },
    ];
    assert_linear(|job| bytes_asked(job), &steps);
}

#[test]
fn a_recurrence_whose_steps_each_pass_over_the_buffer_takes_linear_memory() {
    fn only_row(x: &Tensor, i: usize) -> Tensor {
        Tensor::arange(0, x.dims()[0], 1).eq(i)
    }
    let _turn = turn();
    let steps: [Step; 3] = [
        |x, i, w| {
            *x = x.index_put(&[Tensor::from([i as i64])], next_row(x, i, w), false);
            None
        },
        |x, i, w| {
            x.masked_assign(&only_row(x, i), next_row(x, i, w));
            None
        },
        |x, i, w| {
            *x += next_row(x, i, w) * only_row(x, i).unsqueeze(1);
            None
        },
    ];
    assert_linear(|job| peak_bytes(job), &steps);
}

#[test]
fn lookups_in_a_table_pay_for_its_gradient_once() {
    let _turn = turn();
    for dtype in [DType::F32, DType::BF16] {
        let table = Tensor::ones_with([4096, WIDTH], dtype).with_requires_grad();
        let rows = (0..100).map(|step| Tensor::from([step % 2]).embedding(&table));
        let loss: Tensor = rows.sum();
        let asked = bytes_asked(|| loss.backward(None));
        assert!(asked < 2 * table.numel() * size_of::<f32>(), "{asked} bytes for {dtype}");
        assert_eq!(table.grad().unwrap().slice(s![..3, 0]).data(), [50.0, 50.0, 0.0]);
    }
}

#[test]
fn bags_and_later_passes_add_to_the_one_gradient_of_a_table() {
    let _turn = turn();
    let table = Tensor::ones([4096, WIDTH]).with_requires_grad();
    let asked = bytes_asked(|| {
        for _pass in 0..5 {
            let bags = (0..12).map(|step| Tensor::from([[step % 2, 2]]).embedding_bag(&table));
            bags.sum::<Tensor>().backward(None);
        }
    });
    assert!(asked < 7 * table.numel() * size_of::<f32>(), "{asked} bytes");
    assert_eq!(table.grad().unwrap().slice(s![..4, 0]).data(), [15.0, 15.0, 30.0, 0.0]);
}

#[test]
fn a_step_on_a_sparse_gradient_costs_the_same_in_any_size_of_table() {
    let _turn = turn();
    type Kind = fn(Vec<nn::Param>) -> Box<dyn Optimizer>;
    let kinds: [Kind; 3] = [
        |table| Box::new(optim::SparseAdam::new(table, 0.1)),
        |table| Box::new(optim::Sgd::new(table, 0.1)),
        |table| Box::new(optim::Adagrad::new(table, 0.1)),
    ];
    let ids = Tensor::from([[7, 3], [7, 99]]);
    for (kind, dtype) in kinds.into_iter().flat_map(|kind| [(kind, DType::F32), (kind, DType::F16)])
    {
        let [small, large] = [1000, 100_000].map(|rows| {
            let table = nn::Param::new(Tensor::ones_with([rows, 8], dtype));
            let singles = nn::Embedding::from_param(table.tied()).sparse(true);
            let bags = nn::EmbeddingBag::from_param(table.tied()).sparse(true);
            let mut optimizer = kind(vec![table]);
            let mut step = || {
                optimizer.zero_grad();
                let loss = singles.forward(&ids).sum() + bags.forward(&ids).sum();
                loss.backward(None);
                optim::clip_grad_norm(optimizer.parameters(), 1.0);
                optimizer.step();
            };
            step();
            bytes_asked(step)
        });
        assert_eq!(small, large, "{dtype}");
    }
}

#[test]
fn training_through_a_kv_cache_pays_for_its_room_a_few_times_and_not_at_each_step() {
    let _turn = turn();
    let room = 1 << 14;
    let x = Tensor::randn([100, 1, 16]).with_requires_grad();
    let asked = bytes_asked(|| {
        let mut cache = nn::KvCache::with_capacity(room);
        let attend = |token: Tensor| {
            let (keys, values) = cache.append(&token, &token);
            token.scaled_dot_product_attention(&keys, &values)
        };
        x.unbind(0).into_iter().map(attend).sum::<Tensor>().backward(None);
    });
    let store = room * 16 * size_of::<f32>();
    assert!(asked < 20 * store, "{asked} bytes for stores of {store}");
}

#[test]
fn views_of_a_tensor_that_is_only_read_are_not_copied_again_and_again() {
    let _turn = turn();
    let layers = Tensor::ones([128, 64, 64]);
    let step = |x: Tensor, _| x.matmul(&layers.select(0, 3));
    memory::reset_peak();
    let before = memory::stats().allocated;
    drop((0..1000).fold(tracked(64), step));
    assert!(memory::stats().peak - before < layers.numel() * size_of::<f32>() / 32);
}

#[test]
fn searches_of_a_narrow_dtype_hold_little_more_than_their_results() {
    const LEN: usize = 1 << 23;
    let _turn = turn();
    type Search = fn(&Tensor) -> Tensor;
    // Each with the most bytes that its results take for an element.
    let searches: [(Search, usize); 14] = [
        (Tensor::argmax, 0),
        (|x| x.reshape([2, -1]).t().argmin(), 0),
        (|x| x.reshape([-1, 4]).max_dim(0, false).1, 0),
        (|x| x.topk(1).1, 0),
        (|x| x.topk(1000).1, 0),
        (|x| x.reshape([-1, 16]).topk_with(1, railgrad::TopkOptions::new().dim(0)).1, 0),
        (Tensor::median, 0),
        (Tensor::nonzero, 0),
        (Tensor::unique, 0),
        (|x| x.searchsorted(1), 0),
        (|x| if x.dtype().is_integer() { x.bincount(0) } else { x.max() }, 0),
        (Tensor::argsort, 8),
        (|x| x.cummax(0).1, 10),
        (|x| x.cumsum(0), 8),
    ];
    for dtype in [DType::U8, DType::BF16] {
        let mut x = Tensor::zeros_with([LEN], dtype);
        x.slice_assign(s![7..;100_000], 3);
        for (nth, (search, each)) in searches.iter().enumerate() {
            let peak = peak_bytes(|| search(&x));
            assert!(peak < each * LEN + LEN / 2, "search {nth} of {dtype} holds {peak} bytes");
        }
    }
}

#[cfg(feature = "linalg")]
mod linear_algebra {
    use super::*;
    use railgrad::linalg::*;
    use railgrad::{ErrorKind, Result};

    const FUNCTIONS: [fn(&Tensor) -> Result<()>; 9] = [
        |a| svd(a).map(drop),
        |a| inv(a).map(drop),
        |a| det(a).map(drop),
        |a| slogdet(a).map(drop),
        |a| qr(a).map(drop),
        |a| eigh(a).map(drop),
        |a| cholesky(a).map(drop),
        |a| solve(a, a).map(drop),
        |a| lstsq(a, a).map(drop),
    ];

    #[test]
    fn whichever_request_for_a_matrix_is_refused_that_is_an_error() {
        let _turn = turn();
        for dtype in [DType::F32, DType::F64] {
            let a = (Tensor::eye(32) + 1).to_dtype(dtype).t().with_requires_grad();
            for function in FUNCTIONS {
                // The first call sets up what a thread keeps for products.
                function(&a).unwrap();
                let refusals = (0..).map_while(|granted| {
                    RATION.set((a.numel() * size_of::<f32>(), granted));
                    let outcome = function(&a);
                    RATION.set((usize::MAX, 0));
                    outcome.err().map(|error| error.kind())
                });
                let kinds: Vec<_> = refusals.collect();
                assert!(!kinds.is_empty() && kinds.iter().all(|&kind| kind == ErrorKind::Memory));
            }
        }
    }

    #[test]
    fn matrices_that_no_memory_holds_are_an_error() {
        let _turn = turn();
        for dims in [[1, 1 << 28, 1 << 28], [1usize << 56, 2, 2]] {
            for dtype in [DType::F32, DType::F64] {
                let a = Tensor::ones_with([], dtype).expand(dims);
                for function in FUNCTIONS {
                    assert_eq!(function(&a).unwrap_err().kind(), ErrorKind::Memory);
                }
            }
        }
        let no_equations = lstsq(&Tensor::ones([0, 1usize << 56]), &Tensor::ones([0]));
        assert_eq!(no_equations.unwrap_err().kind(), ErrorKind::Memory);
    }
}
