//! The tool on the project's own recordings of PyTorch, and on damaged copies of them.

use std::path::Path;
use std::process::Command;

const RECORDED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/recorded");

/// Whether the tool succeeded, and all that it printed.
fn run(arguments: &[&str], level: &str) -> (bool, String) {
    let mut tool = Command::new(env!("CARGO_BIN_EXE_railgrad-conformance"));
    let output = tool.args(arguments).env("RAILGRAD_SIMD", level).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn every_op_gives_pytorchs_answers_at_every_level() {
    for level in ["scalar", "sse2", "avx2", "avx512"] {
        let (passed, report) = run(&[RECORDED], level);
        assert!(passed && report.ends_with(" passed, 0 failed\n"), "at {level}: {report}");
    }
}

#[test]
fn wrong_answers_unknown_ops_and_missed_refusals_fail() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("damaged");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::copy(format!("{RECORDED}/core.safetensors"), folder.join("core.safetensors")).unwrap();
    let cases = std::fs::read_to_string(format!("{RECORDED}/core.jsonl")).unwrap();
    let case = cases.lines().find(|line| line.contains(r#""op":"tanh""#)).unwrap();
    let damaged = [
        case.to_owned(),
        case.replace(r#""op":"tanh""#, r#""op":"sigmoid""#),
        case.replace(r#""op":"tanh""#, r#""op":"tanhh""#),
        case.replace(r#""op":"tanh""#, r#""op":"tanh","error":true"#),
        case.replace(r#""op":"tanh""#, r#""op":"narrow","error":true"#),
    ];
    std::fs::write(folder.join("core.jsonl"), damaged.join("\n")).unwrap();
    let (passed, report) = run(&[folder.to_str().unwrap()], "");
    assert!(
        !passed && report.contains("unknown op") && report.ends_with("1 passed, 4 failed\n"),
        "{report}"
    );
    assert!(!run(&[RECORDED, "--group", "no-such-group"], "").0);
}

#[test]
#[cfg(not(feature = "linalg"))]
fn a_group_that_needs_a_feature_is_left_out_aloud() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("featureless");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::copy(format!("{RECORDED}/core.safetensors"), folder.join("core.safetensors")).unwrap();
    let cases = std::fs::read_to_string(format!("{RECORDED}/core.jsonl")).unwrap();
    let case = cases.lines().next().unwrap();
    let moved = case.replace(r#""group":"core""#, r#""group":"factor""#);
    std::fs::write(folder.join("core.jsonl"), [case, &moved].join("\n")).unwrap();
    let folder = folder.to_str().unwrap();
    let report = "left out: the group `factor` needs `--features linalg`\n1 passed, 0 failed\n";
    assert_eq!(run(&[folder], ""), (true, report.into()));
    assert!(!run(&[folder, "--group", "core", "--group", "factor"], "").0);
}
