//! Copies the scheduler's source, so that it can be included where `std` means the stand-ins.

use std::{env, fs, path::Path};

const SOURCES: &str = "../../crates/railgrad-kernels/src";
const FILES: [&str; 4] =
    ["memory/padded.rs", "threads/job.rs", "threads/scheduler.rs", "threads/team.rs"];

/// The only changes to the code. Three threads then make two teams and a chain of wake-ups, three
/// callers run out of slots, and a spin is not another step to interleave.
const CONSTANTS: [(&str, usize); 5] =
    [("MAX_THREADS", 3), ("TEAM_SIZE", 2), ("MAX_JOBS", 2), ("FAN_OUT", 1), ("SPINS_PER_YIELD", 1)];

fn main() {
    let mut code = String::new();
    for file in FILES {
        let path = Path::new(SOURCES).join(file);
        println!("cargo::rerun-if-changed={}", path.display());
        let source = fs::read_to_string(&path).expect("the scheduler's source");
        // An inner doc comment cannot follow the `use`.
        let source = source.replace("//!", "//");
        let name = path.file_stem().expect("a file").display();
        code += &format!("mod {name} {{\nuse crate::stand_ins as std;\n{source}}}\n");
    }
    for (name, value) in CONSTANTS {
        let start = code.find(&format!("const {name}:")).unwrap_or_else(|| panic!("no {name}"));
        let find = |mark| start + code[start..].find(mark).expect("a whole definition");
        let old_value = find('=')..find(';');
        code.replace_range(old_value, &format!("= {value}"));
    }
    let folder = env::var_os("OUT_DIR").expect("cargo sets it");
    fs::write(Path::new(&folder).join("kernels.rs"), code).expect("a writable folder");
}
