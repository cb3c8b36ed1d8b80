//! Tests of the products.

mod epilogues;
mod products;
mod reference;
mod strategies;
