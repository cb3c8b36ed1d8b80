//! What the tests of this crate share: seeded inputs, naive readers, and every level and pool size.

use crate::array::Array;
use crate::buffer::Buffer;
use crate::dtype::DType::{self, *};
use crate::element::{Cast, Element};
use crate::layout::Layout;
use crate::simd::{self, LEVELS};
use crate::{cpu, threads, with_element};
use std::sync::{Mutex, PoisonError};

/// The dtypes that can all be cast to each other: those before the complex rows.
pub const DTYPES: [DType; 13] = *crate::dtype::DTYPES.first_chunk().unwrap();

/// The level and the thread count belong to the process, so tests that set them take turns.
static SETTINGS: Mutex<()> = Mutex::new(());

/// Runs `test` at each SIMD level that the machine has. If `RAILGRAD_SIMD` names one, it runs at
/// that alone, and the machine must have it.
pub fn at_every_level(mut test: impl FnMut()) {
    let _turn = SETTINGS.lock().unwrap_or_else(PoisonError::into_inner);
    let before = simd::simd_level();
    if let Some(named) = std::env::var("RAILGRAD_SIMD").ok().filter(|name| !name.is_empty()) {
        assert_eq!(before.to_string(), named, "this machine lacks the level in RAILGRAD_SIMD");
        return test();
    }
    for level in LEVELS.into_iter().filter(|&level| simd::cap_level(level) == level) {
        println!("at {level}");
        test();
    }
    simd::cap_level(before);
}

/// As [`at_every_level`], and at each with every tuning, so that any host takes every path.
pub fn at_every_tuning(mut test: impl FnMut()) {
    at_every_level(|| {
        for position in 0..cpu::TUNINGS.len() {
            println!("with tuning {}", cpu::swap(position));
            test();
        }
        cpu::swap(cpu::detected());
    });
}

/// Runs `test` on 1, 2 and 7 threads, and checks that it gives the same each time.
pub fn at_every_thread_count<R: PartialEq>(mut test: impl FnMut() -> R) {
    let _turn = SETTINGS.lock().unwrap_or_else(PoisonError::into_inner);
    let before = threads::num_threads();
    let [one, two, seven] = [1, 2, 7].map(|count| {
        threads::set_num_threads(count);
        test()
    });
    threads::set_num_threads(before);
    assert!(one == two && one == seven, "the result depends on the thread count");
}

/// The position of each element in row-major order, by the plainest means.
pub fn positions(layout: &Layout) -> Vec<usize> {
    layout.axes().fold(vec![layout.offset()], |outer, (size, stride)| {
        outer.iter().flat_map(|at| (0..size).map(move |i| at + i * stride)).collect()
    })
}

/// The elements in row-major order, read one by one.
pub fn values<T: Element>(array: &Array) -> Vec<T> {
    positions(array.layout()).into_iter().map(|at| array.read(at)).collect()
}

/// A seeded source of test inputs.
pub struct Rng(u64);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// Uniform in `[-1, 1)`.
    pub fn float(&mut self) -> f64 {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 11) as f64 / (1u64 << 52) as f64 - 1.0
    }

    pub fn below(&mut self, end: usize) -> usize {
        ((self.float() + 1.0) / 2.0 * end as f64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A shape of up to `rank` dims of up to `size`, now and then with a 0.
    pub fn dims(&mut self, rank: usize, size: usize) -> Vec<usize> {
        let rank = self.below(rank + 1);
        (0..rank).map(|_| if self.below(20) == 0 { 0 } else { 1 + self.below(size) }).collect()
    }

    /// Shapes that take each path of the strided driver in turn: large, narrow, wide and deep.
    pub fn varied_dims(&mut self, round: usize) -> Vec<usize> {
        match round % 7 {
            0 => self.dims(2, 300),
            1 => self.dims(3, 40),
            2 => vec![1 + self.below(3000), 1 + self.below(4)],
            3 => vec![1 + self.below(4), 1 + self.below(3000)],
            _ => self.dims(6, 4),
        }
    }

    /// A shape that broadcasts to `dims`.
    pub fn broadcastable(&mut self, dims: &[usize]) -> Vec<usize> {
        let dropped = if self.below(4) == 0 { self.below(dims.len() + 1) } else { 0 };
        dims[dropped..].iter().map(|&size| self.pick(&[size, size, size, 1])).collect()
    }

    /// A layout that may be permuted, stepped, padded, offset and broadcast, and the memory it needs.
    pub fn layout(&mut self, dims: &[usize]) -> (Layout, usize) {
        let mut order: Vec<usize> = (0..dims.len()).collect();
        if self.below(2) == 0 {
            (1..order.len()).for_each(|i| order.swap(i, self.below(i + 1)));
        }
        let mut strides = vec![0; dims.len()];
        let mut span = self.pick(&[1, 1, 1, 2]);
        for &dim in order.iter().rev() {
            if self.below(12) > 0 {
                strides[dim] = span;
                span = span * dims[dim].max(1) + self.pick(&[0, 0, 0, 3]);
            }
        }
        let offset = self.below(18);
        (Layout::new(dims.into(), strides[..].into(), offset).unwrap(), offset + span)
    }

    /// An array of a random [`Rng::layout`] with values in `[-scale, scale)`.
    pub fn array(&mut self, dtype: DType, dims: &[usize], scale: f64) -> Array {
        let (layout, len) = self.layout(dims);
        Array::new(self.buffer(dtype, len, scale), layout)
    }

    /// A row-major array with values in `[-scale, scale)`.
    pub fn contiguous(&mut self, dtype: DType, dims: &[usize], scale: f64) -> Array {
        Array::from_buffer(self.buffer(dtype, dims.iter().product(), scale), dims).unwrap()
    }

    /// An adopted `Vec` of the exact size, so that AddressSanitizer sees any read past its end.
    fn buffer(&mut self, dtype: DType, len: usize, scale: f64) -> Buffer {
        let mut next = || if dtype == Bool { self.below(2) as f64 } else { self.float() * scale };
        with_element!(dtype, T => Buffer::from_vec::<T>((0..len).map(|_| next().cast()).collect()))
            .unwrap()
    }
}
