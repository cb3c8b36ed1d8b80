//! Products of `bf16` on CPUs that multiply two neighbouring terms in each lane.
//!
//! Each pair of terms passes for one `f32`, so a product is planned, packed and shared out as one
//! of `f32` with half the depth. Only the multiplication knows better, and calls them `u32`.

use super::kernels::Kernels;
use super::product::{Matrix, Product};
use super::{dots, tiles};
use crate::array::Array;
use crate::dtype::DType;
use crate::element::bf16;
use crate::error::Result;
use crate::simd::prefetch::Prefetcher;
use crate::simd::x86::Bf16Pairs;
use crate::strided::{Map, map};

/// The fewest uses of each element that repay a copy of an operand whose terms lie apart.
const MIN_USES: usize = 16;

/// The factors of a product of `bf16` in pairs of terms, if that is possible and quicker.
///
/// One that holds `f32` has been copied, and has half the terms. One that still holds `bf16` lies
/// in aligned pairs already.
pub(super) fn factors(a: &Array, b: &Array) -> Result<Option<([Array; 2], Bf16Pairs)>> {
    let (&[.., rows, depth], &[.., cols]) = (a.dims(), b.dims()) else { return Ok(None) };
    let Some(cpu) = Bf16Pairs::get().filter(|_| depth > 0 && depth.is_multiple_of(2)) else {
        return Ok(None);
    };
    let sides = [(a, a.rank() - 1, cols), (b, b.rank() - 2, rows)];
    // A copy of a broadcast operand could be far larger than it is.
    let suits = |&(x, dim, uses): &(&Array, usize, usize)| {
        lies_in_pairs(x, dim) || uses >= MIN_USES && !x.layout().may_overlap()
    };
    if !sides.iter().all(suits) {
        return Ok(None);
    }
    let [a, b] = sides.map(|(x, dim, _)| in_pairs(x, dim));
    Ok(Some(([a?, b?], cpu)))
}

fn lies_in_pairs(x: &Array, dim: usize) -> bool {
    let fits = |(other, (size, stride)): (usize, (usize, usize))| match other == dim {
        true => stride == 1,
        false => size == 1 || stride.is_multiple_of(2),
    };
    x.as_ptr().cast::<f32>().is_aligned() && x.layout().axes().enumerate().all(fits)
}

fn in_pairs(x: &Array, dim: usize) -> Result<Array> {
    if lies_in_pairs(x, dim) {
        return Ok(x.clone());
    }
    let len = x.dims()[dim] - 1;
    let [even, odd] =
        [0, 1].map(|at| x.with_layout(x.layout().narrow(dim, at, len).stepped(dim, 2)));
    map!(Map::new([(&even).into(), (&odd).into()], DType::F32), |even: bf16, odd: bf16| {
        f32::from_bits(u32::from(even.to_bits()) | u32::from(odd.to_bits()) << 16)
    })
}

impl Kernels<f32> for Bf16Pairs {
    fn lanes(&self) -> usize {
        Kernels::<f32>::lanes(&self.isa())
    }

    fn panel_cols(&self) -> usize {
        Kernels::<f32>::panel_cols(&self.isa())
    }

    unsafe fn pack(&self, sizes: [usize; 3], from: &Matrix, to: &Matrix, panel_stride: usize) {
        // SAFETY: the caller's promise.
        unsafe { Kernels::<f32>::pack(&self.isa(), sizes, from, to, panel_stride) }
    }

    unsafe fn tiles(&self, product: &Product, panel_stride: usize, next: &mut Prefetcher) {
        // SAFETY: the caller's promise, and `self` proves that the CPU multiplies pairs.
        unsafe { tiles::multiply::<_, f32, u32>(self.isa(), product, panel_stride, next) }
    }

    unsafe fn dots(&self, product: &Product) {
        // SAFETY: as for `tiles`.
        unsafe { dots::multiply::<_, f32, u32>(self.isa(), product) }
    }
}
