//! Ops that draw random numbers.

pub(crate) mod sample;
