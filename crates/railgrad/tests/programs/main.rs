//! Seeded random programs of ops, views, writes and backward passes, against a naive model in `f64`.
//!
//! `RAILGRAD_TEST_SEEDS=START..END` runs other programs than the first thousand.

mod arithmetic;
mod model;
mod moves;
mod naive;
mod program;

use program::{Pair, Program, Tally};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};

const SEEDS: Range<u64> = 0..1000;
const STEPS_PER_PROGRAM: usize = 24;

/// Makes a result from an operand, unless that does not suit it.
type Step = fn(&mut Program, Pair) -> Option<Pair>;

macro_rules! steps {
    ($($step:path: $weight:literal),+ $(,)?) => { &[$((stringify!($step), $step, $weight)),+] };
}

const STEPS: &[(&str, Step, usize)] = steps![
    moves::clone: 2, moves::cast: 2, moves::permute: 2, moves::reshape: 2, moves::expand: 1,
    moves::slice: 2, moves::select: 1, moves::unfold: 1, moves::index_select: 1, moves::cat: 1,
    moves::where_cond: 1, moves::assign_op: 3, moves::slice_assign: 2, moves::masked_assign: 1,
    moves::set: 1, arithmetic::unary: 5, arithmetic::binary: 7, arithmetic::along_a_dim: 5, arithmetic::matmul: 2,
    arithmetic::conv2d: 3,
];

/// The most elements of a tensor. Some programs are large enough for tiles, and some for threads.
fn limit(seed: u64) -> usize {
    match seed {
        _ if seed % 200 == 199 => 160_000,
        _ if seed % 20 == 9 => 6_000,
        _ => 300,
    }
}

fn run(p: &mut Program) {
    let weighted =
        Vec::from_iter(STEPS.iter().flat_map(|&(name, step, weight)| vec![(name, step); weight]));
    for _ in 0..STEPS_PER_PROGRAM {
        let (name, step) = p.choose(&weighted);
        p.log.push(name.into());
        let x = p.operand();
        let Some(result) = step(p, x) else { continue };
        if result.model.is_tracked && result.real.requires_grad() && p.one_in(8) {
            p.backward(&result, true);
        }
        p.admit(result);
    }
    p.check_live();
    p.finish();
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("RAILGRAD_TEST_SEEDS") else { return SEEDS };
    let range =
        text.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    range.expect("RAILGRAD_TEST_SEEDS is a range, such as 0..1000")
}

#[test]
fn random_programs_agree_with_the_model() {
    railgrad::set_num_threads(3);
    let (mut totals, mut failures) = ([Tally::default(); 2], Vec::new());
    for seed in seeds() {
        let mut program = Program::new(seed, limit(seed));
        if panic::catch_unwind(AssertUnwindSafe(|| run(&mut program))).is_err() {
            println!("in program {seed}:\n{}", program.log.join("\n"));
            failures.push(seed);
            assert!(failures.len() < 10, "programs {failures:?} and perhaps more fail");
        }
        for (total, own) in totals.iter_mut().zip([program.values, program.gradients]) {
            *total = Tally { all: total.all + own.all, sharp: total.sharp + own.sharp };
        }
    }
    assert!(failures.is_empty(), "programs {failures:?} fail");
    println!("values and gradients: {totals:?}");
    // Tolerances come from the model, which must not be able to excuse everything.
    assert!(seeds() != SEEDS || totals.iter().all(|total| total.sharp > total.all / 5));
}
