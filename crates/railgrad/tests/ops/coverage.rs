//! Keeps the table complete: each public op must be called by some row.

use std::fs;
use std::path::Path;

/// Methods that take no tensor or give none, and the `try_` forms of operators.
const NO_ROW: [&str; 12] = [
    "rand",
    "randn",
    "randint",
    "randperm",
    "uniform",
    "normal",
    "dim_size",
    "assert_close",
    "add",
    "sub",
    "mul",
    "div",
];

/// The text of all files under `path`.
fn text_of(path: &Path) -> String {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| text_of(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

/// The documented methods of `impl Tensor` blocks, and the documented rows of macros' tables.
fn public_ops(source: &str) -> Vec<&str> {
    let (mut names, mut is_inside, mut is_documented) = (Vec::new(), false, false);
    for line in source.lines() {
        if !line.is_empty() && !line.starts_with(' ') {
            is_inside = line == "impl Tensor {" || line.ends_with("! {");
        } else if line.starts_with("    ///") {
            is_documented = is_inside;
        } else if !line.starts_with("    #[") && std::mem::take(&mut is_documented) {
            let item = line.trim_start().trim_start_matches("pub fn ");
            names.extend(item.split(['(', '<', ':', ',', ' ']).next());
        }
    }
    names.retain(|name| name.starts_with(char::is_lowercase) && !["pub", "fn"].contains(name));
    names
}

/// The functions of a public module.
fn public_functions(source: &str) -> impl Iterator<Item = &str> {
    source.lines().filter_map(|line| line.strip_prefix("pub fn ")?.split('(').next())
}

/// The name that all forms of an op share.
fn family(name: &str) -> &str {
    let name = name.trim_start_matches("try_");
    ["_with", "_dims", "_dim"].iter().fold(name, |name, suffix| name.trim_end_matches(suffix))
}

#[test]
fn every_public_op_has_a_row() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (source, rows) = (text_of(&root.join("src/ops")), text_of(&root.join("tests/ops")));
    let is_name = |symbol: char| symbol.is_alphanumeric() || symbol == '_';
    let calls = rows.split(['.', ':']).skip(1).filter_map(|rest| rest.split_once('('));
    let called =
        Vec::from_iter(calls.filter(|call| call.0.chars().all(is_name)).map(|call| family(call.0)));
    let mut ops = public_ops(&source);
    let special = text_of(&root.join("src/special.rs"));
    ops.extend(public_functions(&special));
    assert!(ops.contains(&"erfcx"));
    assert!(ops.len() > 250 && ["matmul", "erf", "bitwise_xor"].iter().all(|op| ops.contains(op)));
    ops.retain(|op| !NO_ROW.contains(&family(op)) && !called.contains(&family(op)));
    assert!(ops.is_empty(), "no row calls {ops:?}");
}
