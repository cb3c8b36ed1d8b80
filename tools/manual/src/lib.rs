//! The README and each page in `docs/` as documentation, so that their Rust blocks are doc tests.

include!(concat!(env!("OUT_DIR"), "/pages.rs"));
