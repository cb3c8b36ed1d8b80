//! What allocates, and where. These tests count the whole process's memory, so they take turns.

use railgrad::memory::{self, with_allocator};
use railgrad::{Tensor, TensorView, TensorViewMut, set_num_threads};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

const MB: usize = 1 << 20;

thread_local! {
    /// This thread's requests to any [`Counting`], which the test harness's threads do not disturb.
    static REQUESTS: Cell<usize> = const { Cell::new(0) };
}

/// The system allocator, with a count of the bytes in use and a limit to them.
struct Counting {
    bytes: AtomicUsize,
    limit: usize,
}

impl Counting {
    const fn new(limit: usize) -> Self {
        Self { bytes: AtomicUsize::new(0), limit }
    }

    fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }
}

// SAFETY: a request either fails or goes unchanged to the system allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        REQUESTS.set(REQUESTS.get() + 1);
        if self.bytes() + layout.size() > self.limit {
            return std::ptr::null_mut();
        }
        self.bytes.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.bytes.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static GLOBAL: Counting = Counting::new(usize::MAX);

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[test]
fn views_and_their_kernels_allocate_nothing() {
    let _turn = turn();
    let (source, mut target) = (vec![1.0f32; 400 * 300], vec![[0u8; 3]; 2 * 400 * 300]);
    let mut requests_of_kernels = || {
        let before = REQUESTS.get();
        for (dims, strides) in [([400, 300], [300, 1]), ([400, 300], [2, 800]), ([2, 3], [3, 2])] {
            let a = TensorView::new(&source, [dims[1], dims[0]], [dims[0], 1], 0).transpose(0, 1);
            let (row, mut out) =
                (a.narrow(0, 0, 1), TensorViewMut::new(&mut target, dims, strides, 0));
            out.fill([9; 3]);
            out.assign_map(&a, |x| [x as u8; 3]).unwrap();
            out.assign_zip(&a, &row, |x, y| [(x + y) as u8; 3]).unwrap();
            out.map_in_place(|old| old.map(|x| x * 2));
            out.zip_in_place(&row, |old, y| old.map(|x| x + y as u8)).unwrap();
            assert!(out.iter().all(|&x| x == [5; 3]));
        }
        REQUESTS.get() - before
    };
    for threads in [1, 3] {
        set_num_threads(threads);
        // The first call starts the pool's threads.
        requests_of_kernels();
        assert_eq!(requests_of_kernels(), 0);
    }
}

#[test]
fn allocators_nest_bypass_the_cache_and_get_their_memory_back_from_any_thread() {
    static OUTER: Counting = Counting::new(usize::MAX);
    static INNER: Counting = Counting::new(usize::MAX);
    let _turn = turn();
    drop(Tensor::ones([MB]));
    let cached = memory::stats().cached;
    let tensors = with_allocator(&OUTER, || {
        let inner = with_allocator(&INNER, || Tensor::ones([10]));
        let unwound = std::panic::catch_unwind(|| with_allocator(&INNER, || panic!("inside")));
        assert!(unwound.is_err());
        (inner, Tensor::ones([MB]), Tensor::from(vec![1.0; 50]))
    });
    let _outside = Tensor::ones([100]);
    assert_eq!((INNER.bytes(), OUTER.bytes()), (40, 4 * MB));
    std::thread::spawn(move || drop(tensors)).join().unwrap();
    assert_eq!((INNER.bytes(), OUTER.bytes(), memory::stats().cached), (0, 0, cached));
}

#[test]
fn an_exhausted_allocator_is_an_error() {
    static SMALL: Counting = Counting::new(1000);
    let _turn = turn();
    let (fits, too_large) =
        with_allocator(&SMALL, || (Tensor::try_ones([200]), Tensor::try_ones([200])));
    assert!(fits.is_ok());
    assert_eq!(too_large.unwrap_err().kind(), railgrad::ErrorKind::Memory);
}

#[test]
fn a_step_that_runs_out_of_memory_changes_nothing() {
    use railgrad::prelude::*;
    static SMALL: Counting = Counting::new(40_100);
    let _turn = turn();
    let mut failures = 0;
    for limit in (0..40_000).step_by(1000) {
        let dtypes = [DType::F32, DType::BF16, DType::F64, DType::F16];
        let params = dtypes.map(|dtype| nn::Param::new(Tensor::ones_with([250], dtype)));
        params.iter().for_each(|param| param.set_grad(param.get().ones_like()));
        let mut optimizer = optim::Adam::new(params.parameters(), 0.5);
        let before = [params.state_dict(), optimizer.state_dict()];
        // What is set aside here is out of the step's reach.
        let _aside = with_allocator(&SMALL, || Tensor::ones([(40_000 - limit) / 4]));
        let step = std::panic::AssertUnwindSafe(|| with_allocator(&SMALL, || optimizer.step()));
        let failed = std::panic::catch_unwind(step).is_err();
        for (now, before) in [params.state_dict(), optimizer.state_dict()].iter().zip(&before) {
            let is_same =
                |(key, value): (_, &Tensor)| before.get(key).is_some_and(|old| old.equal(value));
            assert_eq!(now.iter().all(is_same), failed, "with {limit} bytes");
        }
        failures += usize::from(failed);
    }
    assert!((10..40).contains(&failures), "{failures}");
}

#[test]
fn stats_follow_tensors_into_the_cache_and_out_of_it() {
    let _turn = turn();
    memory::empty_cache();
    memory::reset_peak();
    let start = memory::stats();
    let x = Tensor::ones([MB]);
    let (address, view) = (x.as_ptr(), x.narrow(0, 0, 1));
    drop(x);
    assert_eq!(memory::stats().allocated, start.allocated + 4 * MB);
    drop(view);
    let freed = memory::stats();
    assert_eq!((start.cached, freed.allocated), (0, start.allocated));
    assert!(freed.peak >= start.allocated + 4 * MB && freed.cached >= 4 * MB);
    assert_eq!(Tensor::zeros([MB]).as_ptr(), address);

    memory::set_cache_limit(MB);
    assert_eq!((memory::stats().cached, memory::stats().cache_limit), (0, MB));
    drop([MB / 8, MB / 8, MB / 8, MB].map(|len| Tensor::ones([len])));
    assert!((1..=MB).contains(&memory::stats().cached));
    memory::empty_cache();
    assert_eq!(memory::stats().cached, 0);
    memory::set_cache_limit(start.cache_limit);
}

#[test]
fn the_gradient_of_a_linear_input_takes_the_place_of_that_input() {
    let _turn = turn();
    let [leaf, weight] =
        [[2048, 1024], [4, 1024]].map(|dims| Tensor::ones(dims).with_requires_grad());
    let loss = (&leaf + 1.0).linear(&weight, None).sum();
    memory::reset_peak();
    let before = memory::stats().allocated;
    loss.backward(None);
    assert!(memory::stats().peak < before + 4 * MB, "the input has 8 MB");
}

#[test]
fn a_fused_expression_keeps_no_temporary_and_sums_a_broadcast_gradient_in_its_pass() {
    let _turn = turn();
    let x = Tensor::ones([4, 64, MB / 256]);
    let a = Tensor::ones([64, 1]).with_requires_grad();
    let snake = railgrad::fuse!(|x, a| x + (a * x).sin().square() / (a + 1e-9));
    memory::reset_peak();
    let before = memory::stats().peak;
    let y = snake.call(&x, &a);
    y.sum().backward(None);
    // The result alone takes 4 MB.
    assert!(memory::stats().peak - before < 5 * MB);
}

#[test]
fn a_bilinear_form_holds_the_partial_sums_of_few_rows() {
    let _turn = turn();
    let [a, b] = [[8192, 32]; 2].map(|dims| Tensor::rand(dims).with_requires_grad());
    let weight = Tensor::rand([64, 32, 32]).with_requires_grad();
    memory::reset_peak();
    let before = memory::stats().allocated;
    let forms = a.bilinear(&b, &weight, None);
    forms.sum().backward(None);
    // All rows' partial sums would take 64 MB.
    assert!(memory::stats().peak - before < 32 * MB);
    let [last_a, last_b] = [&a, &b].map(|x| x.detach().select(0, -1));
    let expected = weight.detach().matmul(&last_b).matmul(&last_a);
    assert!(forms.select(0, -1).allclose(&expected));
    assert!(weight.grad().unwrap().select(0, 0).allclose(a.t().matmul(&b)));
}
