//! The scalar level: vectors of one lane, for any target.

use super::Isa;
use super::vector::vector;
use std::convert::identity;
use std::ops::{Add, Mul};
use std::ptr::{read_unaligned, write_unaligned};

/// No particular instruction set. It never fuses, so its results are the same on every CPU.
#[derive(Clone, Copy)]
pub struct Portable;

impl Isa for Portable {
    const FMA: bool = false;
    const REGISTERS: usize = 16;
    type F32 = F32x1;
    type F64 = F64x1;
}

macro_rules! single_lanes {
    ($($name:ident: $element:ty),+) => {$(
        vector! {
            $name($element): [$element; 1] in Portable;
            splat: identity, load: read_unaligned, store: write_unaligned, add: Add::add, mul: Mul::mul,
            mul_add: |x, y, z| x * y + z,
            interleave: |a, b| (a, b),
        }
    )+};
}

single_lanes!(F32x1: f32, F64x1: f64);
