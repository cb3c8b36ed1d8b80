//! Products of `bf16` on CPUs whose dot product instruction multiplies a pair along K in each lane.
//!
//! Each pair passes for one `f32`, so a product is planned, packed and shared out as one of `f32`
//! with half the K. Only the multiplication knows better, and calls them `u32`.

use super::kernels::Kernels;
use crate::array::Array;
use crate::dtype::DType;
use crate::element::bf16;
use crate::error::Result;
use crate::strided::{Map, map};

/// The kernels that multiply pairs, if this CPU has them and they are quick.
pub(super) fn kernels() -> Option<&'static dyn Kernels<f32>> {
    // The proof of an instruction set has no size, so nothing is allocated or leaked.
    #[cfg(target_arch = "x86_64")]
    return crate::simd::x86::Bf16Pairs::get().map(|isa| &*Box::leak(Box::new(isa)) as _);
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// An operand in pairs along the dim `k`, whose size is even and not 0.
///
/// If the result holds `f32`, it is a copy with half the K. If it still holds `bf16`, it lay in
/// aligned pairs already.
pub(super) fn along(x: &Array, k: usize) -> Result<Array> {
    let fits = |(dim, (size, stride)): (usize, (usize, usize))| match dim == k {
        true => stride == 1,
        false => size == 1 || stride.is_multiple_of(2),
    };
    if x.as_ptr().cast::<f32>().is_aligned() && x.layout().axes().enumerate().all(fits) {
        return Ok(x.clone());
    }
    // What is broadcast is copied once, and a product broadcasts it again.
    let repeated = (0..x.rank()).filter(|&dim| dim != k && x.layout().strides()[dim] == 0);
    let distinct = repeated.fold(x.layout().clone(), |layout, dim| layout.narrow(dim, 0, 1));
    let every_other =
        |first| x.with_layout(distinct.narrow(k, first, x.dims()[k] - 1).stepped(k, 2));
    let even = every_other(0);
    let odd = every_other(1);
    map!(Map::new([(&even).into(), (&odd).into()], DType::F32), |even: bf16, odd: bf16| {
        f32::from_bits(u32::from(even.to_bits()) | u32::from(odd.to_bits()) << 16)
    })
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use crate::gemm::blocking::Registers;
    use crate::gemm::kernels::Kernels;
    use crate::gemm::product::{Extent, Matrix, Product};
    use crate::gemm::{gemv, microkernel};
    use crate::simd::prefetch::Prefetcher;
    use crate::simd::x86::Bf16Pairs;

    impl Kernels<f32> for Bf16Pairs {
        fn registers(&self) -> Registers {
            Kernels::<f32>::registers(&self.isa())
        }

        unsafe fn pack(&self, extent: Extent, from: &Matrix, to: &Matrix) {
            // SAFETY: the caller's promise.
            unsafe { Kernels::<f32>::pack(&self.isa(), extent, from, to) }
        }

        unsafe fn gemm(&self, product: &Product, prefetcher: &mut Prefetcher) {
            // SAFETY: the caller's promise, and `self` proves that the CPU multiplies pairs.
            unsafe { microkernel::multiply::<_, f32, u32>(self.isa(), product, prefetcher) }
        }

        unsafe fn gemv(&self, product: &Product) {
            // SAFETY: as for `gemm`. Pairs are never prepacked, so B is strided.
            unsafe { gemv::multiply::<_, f32, u32>(self.isa(), product) }
        }
    }
}
