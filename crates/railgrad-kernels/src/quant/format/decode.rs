//! Where each format keeps the bits of its codes, scales and minimums.

use super::Block;
use crate::element::f16;

#[inline(always)]
fn half_at(bytes: &[u8], at: usize) -> f16 {
    f16::from_le_bytes([bytes[at], bytes[at + 1]])
}

/// Unpacks fields of `BITS` bits. Each run of `RUN` bytes holds `RUN` consecutive fields in its
/// lowest bits, the next `RUN` above those, and so on. `put` gets each field and its place.
#[inline(always)]
fn unpack<const BITS: usize, const RUN: usize>(
    bytes: &[u8],
    places: &mut [u8],
    put: impl Fn(&mut u8, u8),
) {
    let places = places.chunks_exact_mut(RUN * 8 / BITS);
    for (run, places) in bytes.as_chunks::<RUN>().0.iter().zip(places) {
        for (plane, places) in places.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
            for (place, byte) in places.iter_mut().zip(*run) {
                put(place, (byte >> (plane * BITS)) & ((1 << BITS) - 1));
            }
        }
    }
}

/// Sets the low bits of `codes`, and clears the others.
#[inline(always)]
fn low<const BITS: usize, const RUN: usize>(bytes: &[u8], codes: &mut [u8]) {
    unpack::<BITS, RUN>(bytes, codes, |code, field| *code = field);
}

/// Sets the bits of `codes` from `shift` up.
#[inline(always)]
fn high<const BITS: usize, const RUN: usize>(bytes: &[u8], shift: u32, codes: &mut [u8]) {
    unpack::<BITS, RUN>(bytes, codes, |code, field| *code |= field << shift);
}

/// Sets the fifth bits of 32 codes from four bytes, in which they follow each other.
#[inline(always)]
fn fifth_bits(bytes: &[u8], codes: &mut [u8]) {
    for (&byte, codes) in bytes.iter().zip(codes.as_chunks_mut::<8>().0) {
        // Byte `i` of the word keeps bit `i`, which the sum then carries to that byte's top.
        let bits = (u64::from(byte) * 0x0101_0101_0101_0101) & 0x8040_2010_0804_0201;
        let tops = (bits + 0x7f7f_7f7f_7f7f_7f7f) & 0x8080_8080_8080_8080;
        *codes = (u64::from_le_bytes(*codes) | (tops >> 3)).to_le_bytes();
    }
}

#[inline(always)]
fn one_scale(bytes: &[u8], block: &mut Block) {
    block.scale = half_at(bytes, 0);
    block.scales[0] = 1;
}

#[inline(always)]
fn one_scale_and_min(bytes: &[u8], block: &mut Block) {
    one_scale(bytes, block);
    block.min = half_at(bytes, 2);
    block.mins[0] = 1;
}

pub fn q8_0(bytes: &[u8], block: &mut Block) {
    one_scale(bytes, block);
    for (code, byte) in block.codes.iter_mut().zip(&bytes[2..34]) {
        *code = byte ^ 0x80;
    }
}

pub fn q4_0(bytes: &[u8], block: &mut Block) {
    one_scale(bytes, block);
    low::<4, 16>(&bytes[2..18], &mut block.codes);
}

pub fn q4_1(bytes: &[u8], block: &mut Block) {
    one_scale_and_min(bytes, block);
    low::<4, 16>(&bytes[4..20], &mut block.codes);
}

pub fn q5_0(bytes: &[u8], block: &mut Block) {
    one_scale(bytes, block);
    low::<4, 16>(&bytes[6..22], &mut block.codes);
    fifth_bits(&bytes[2..6], &mut block.codes);
}

pub fn q5_1(bytes: &[u8], block: &mut Block) {
    one_scale_and_min(bytes, block);
    low::<4, 16>(&bytes[8..24], &mut block.codes);
    fifth_bits(&bytes[4..8], &mut block.codes);
}

pub fn q2_k(bytes: &[u8], block: &mut Block) {
    for (index, byte) in bytes[..16].iter().enumerate() {
        block.scales[index] = (byte & 15) as i8;
        block.mins[index] = byte >> 4;
    }
    low::<2, 32>(&bytes[16..80], &mut block.codes);
    block.scale = half_at(bytes, 80);
    block.min = -half_at(bytes, 82);
}

pub fn q3_k(bytes: &[u8], block: &mut Block) {
    low::<2, 32>(&bytes[32..96], &mut block.codes);
    high::<1, 32>(&bytes[..32], 2, &mut block.codes);
    let mut scales = [0; 16];
    low::<4, 8>(&bytes[96..104], &mut scales);
    high::<2, 4>(&bytes[104..108], 4, &mut scales);
    block.scales = scales.map(|scale| scale as i8 - 32);
    block.scale = half_at(bytes, 108);
}

/// The first 16 bytes of Q4_K and Q5_K: two factors, and eight scales and minimums of 6 bits. The
/// first four of each fill the low bits of a byte, whose top bits belong to the last four.
#[inline(always)]
fn six_bit_scales_and_mins(bytes: &[u8], block: &mut Block) {
    block.scale = half_at(bytes, 0);
    block.min = -half_at(bytes, 2);
    for index in 0..4 {
        let scale = bytes[4 + index];
        let min = bytes[8 + index];
        let nibbles = bytes[12 + index];
        block.scales[index] = (scale & 63) as i8;
        block.scales[4 + index] = ((nibbles & 15) | (scale >> 6 << 4)) as i8;
        block.mins[index] = min & 63;
        block.mins[4 + index] = (nibbles >> 4) | (min >> 6 << 4);
    }
}

pub fn q4_k(bytes: &[u8], block: &mut Block) {
    six_bit_scales_and_mins(bytes, block);
    low::<4, 32>(&bytes[16..144], &mut block.codes);
}

pub fn q5_k(bytes: &[u8], block: &mut Block) {
    six_bit_scales_and_mins(bytes, block);
    low::<4, 32>(&bytes[48..176], &mut block.codes);
    high::<1, 32>(&bytes[16..48], 4, &mut block.codes);
}

pub fn q6_k(bytes: &[u8], block: &mut Block) {
    low::<4, 64>(&bytes[..128], &mut block.codes);
    high::<2, 32>(&bytes[128..192], 4, &mut block.codes);
    for (scale, &byte) in block.scales.iter_mut().zip(&bytes[192..208]) {
        *scale = byte as i8;
    }
    block.scale = half_at(bytes, 208);
}

pub fn iq4_xs(bytes: &[u8], block: &mut Block) {
    block.scale = half_at(bytes, 0);
    let mut scales = [0; 16];
    low::<4, 1>(&bytes[4..8], &mut scales);
    high::<2, 1>(&bytes[2..4], 4, &mut scales);
    block.scales = scales.map(|scale| scale as i8 - 32);
    low::<4, 16>(&bytes[8..136], &mut block.codes);
}
