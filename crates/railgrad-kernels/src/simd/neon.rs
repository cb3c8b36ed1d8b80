//! The vectors of 64-bit Arm.

use super::Isa;
use super::vector::vector;
use std::arch::aarch64::*;

/// NEON, which every 64-bit Arm CPU has.
#[derive(Clone, Copy)]
pub struct Neon;

impl Isa for Neon {
    const FMA: bool = true;
    const REGISTERS: usize = 32;
    type F32 = F32x4;
    type F64 = F64x2;
}

vector! {
    F32x4(float32x4_t): [f32; 4] in Neon;
    splat: vdupq_n_f32, load: vld1q_f32, store: vst1q_f32, add: vaddq_f32, mul: vmulq_f32,
    mul_add: |x, y, z| vfmaq_f32(z, x, y),
    interleave: |a, b| (vzip1q_f32(a, b), vzip2q_f32(a, b)),
    widen:
    load_f16(f16) = |from| vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from.cast()))),
    load_bf16(bf16) = |from| vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(from.cast()), 16)),
}

vector! {
    F64x2(float64x2_t): [f64; 2] in Neon;
    splat: vdupq_n_f64, load: vld1q_f64, store: vst1q_f64, add: vaddq_f64, mul: vmulq_f64,
    mul_add: |x, y, z| vfmaq_f64(z, x, y),
    interleave: |a, b| (vzip1q_f64(a, b), vzip2q_f64(a, b)),
}
