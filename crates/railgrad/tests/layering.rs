//! Calls go one way: a module of the library names only what lies below it.
//!
//! This reads the paths in the sources. It cannot see which module a method of `Tensor` comes from.

use std::fs;
use std::path::{Path, PathBuf};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

/// From the bottom up. The modules of one floor may name each other. `s` is a macro of `args`.
const FLOORS: [&[&str]; 11] = [
    &["backend", "memory"],
    &["failure", "random"],
    &["args", "autograd", "s", "tensor", "trace"],
    &["ops", "quant"],
    &["fft", "fused", "io", "iter", "kernel", "linalg", "pytorch_names", "sparse", "special"],
    &["compat", "data", "distributions"],
    &["nn"],
    &["optim"],
    &["checkpoint"],
    &["distributed"],
    &["autocast_tests", "lib"],
];

fn floor_of(module: &str) -> usize {
    let floor = FLOORS.iter().position(|floor| floor.contains(&module));
    floor.unwrap_or_else(|| panic!("give the module `{module}` a floor"))
}

fn files_in(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_in(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// A file without its comments, whose links may point anywhere.
fn code_of(path: &Path) -> String {
    let text = fs::read_to_string(path).unwrap();
    text.lines().flat_map(|line| [line.split("//").next().unwrap(), " "]).collect()
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The first segment of the path that `code` starts with, or of each path in its braces.
fn heads(code: &str) -> Vec<&str> {
    let Some(list) = code.strip_prefix('{') else { return words(code).take(1).collect() };
    let (mut heads, mut depth) = (Vec::new(), 0);
    for item in list.split(',') {
        if depth == 0 && !item.trim_start().starts_with('}') {
            heads.extend(words(item).next());
        }
        depth += item.matches('{').count() as isize - item.matches('}').count() as isize;
        if depth < 0 || item.contains(';') {
            break;
        }
    }
    heads
}

/// The module behind `crate::name`: the one that the root re-exports it from, or else itself.
fn home<'a>(name: &'a str, root: &'a str) -> &'a str {
    let exports = root.split("pub use ").skip(1).filter_map(|rest| rest.split(';').next());
    let mut exports = exports.filter(|export| !export.starts_with("crate"));
    let export = exports.find(|export| words(export).skip(1).any(|word| word == name));
    export.and_then(|export| words(export).next()).unwrap_or(name)
}

#[test]
fn no_module_names_one_above_it() {
    let root = code_of(&Path::new(SOURCES).join("lib.rs"));
    let (mut faults, mut seen) = (Vec::new(), 0);
    for file in files_in(SOURCES.as_ref()) {
        let name = file.strip_prefix(SOURCES).unwrap().to_str().unwrap();
        let (module, code) = (words(name).next().unwrap(), code_of(&file));
        if module != "backend" && code.contains("railgrad_kernels") {
            faults.push(format!("{name} goes past `backend`"));
        }
        // What follows `$crate` is expanded in the user's crate.
        let code = code.replace("$crate::", "");
        for used in code.split("crate::").skip(1).flat_map(heads) {
            seen += 1;
            if module != "lib" && floor_of(home(used, &root)) > floor_of(module) {
                faults.push(format!("{name} names `{used}`"));
            }
        }
    }
    assert!(seen > 100, "only {seen} paths were found");
    assert!(faults.is_empty(), "{faults:#?}");
}
