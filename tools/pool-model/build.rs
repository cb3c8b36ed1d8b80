//! Copies the pool's source, so that it can be included where `std` means the stand-ins.

use std::{env, fs, path::Path};

const SOURCE: &str = "../../crates/railgrad-kernels/src/threads/pool.rs";

/// The one change to the code: every spin would be another step to interleave.
const SPINS: [&str; 2] = ["const SPINS_PER_YIELD: u32 = 128;", "const SPINS_PER_YIELD: u32 = 1;"];

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let source = fs::read_to_string(SOURCE).expect("the pool's source");
    let (code, _tests) = source.split_once("#[cfg(test)]").expect("the pool's tests");
    assert!(code.contains(SPINS[0]), "{SOURCE} no longer has `{}`", SPINS[0]);
    // An included file cannot have inner doc comments.
    let code = code.replace(SPINS[0], SPINS[1]).replace("//!", "//");
    let folder = env::var_os("OUT_DIR").expect("cargo sets it");
    fs::write(Path::new(&folder).join("threads.rs"), code).expect("a writable folder");
}
