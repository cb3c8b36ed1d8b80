//! The integer kernels against naive loops, on every path that the machine has.

mod block;
mod int8;

use crate::array::Array;
use crate::buffer::Buffer;
use crate::element::Element;
use crate::simd::bytes::IGNORES_VNNI;
use crate::testing::at_every_level;
use std::sync::atomic::Ordering::Relaxed;

fn on_every_path(mut test: impl FnMut()) {
    at_every_level(|| {
        test();
        #[cfg(target_arch = "x86_64")]
        {
            use crate::simd::bytes::Active;
            if matches!(Active::get(), Active::AvxVnni(_) | Active::Avx512Vnni(_)) {
                println!("without VNNI");
                IGNORES_VNNI.store(true, Relaxed);
                test();
            }
        }
        IGNORES_VNNI.store(false, Relaxed);
    });
}

fn array<T: Element>(values: Vec<T>, dims: &[usize]) -> Array {
    Array::from_buffer(Buffer::from_vec(values).unwrap(), dims).unwrap()
}
