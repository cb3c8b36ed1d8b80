//! Which algorithm is chosen, and what each computes.

mod choices;
mod sums;
