//! The passes, which rewrite a graph for speed without changing what it means.
//!
//! Most are a rule for [`rewrite`]: it looks back from a node, and gives one that takes its place. The
//! nodes that it has made needless are dropped after the pass. Shapes are known only at run time, so a
//! fused node checks them then, and falls back on separate ops.

mod activations;
mod affine;
mod angles;
mod attention;
mod batch_norm;
mod convolution;
mod dead;
mod epilogue;
mod fold;
mod identities;
mod last_use;
mod linear;
mod norms;
mod padding;
mod quantized;
mod recurrent;
mod rewrite;
mod shapes;

use crate::LoadOptions;
use crate::graph::Program;
use railgrad::Result;
use rewrite::{Rule, rewrite};
use std::cell::Cell;

/// The bytes that folding and packing may still allocate.
struct Budget(Cell<usize>);

/// They run first, while `DequantizeLinear` still stands between a weight and its use.
const ON_QUANTIZED: &[Rule] = quantized::RULES;

/// They run in this order, on a graph whose constants are all folded.
const ON_FOLDED: &[Rule] = &[
    shapes::rule,
    norms::rule,
    activations::rule,
    angles::rule,
    attention::rule,
    recurrent::rule,
    affine::rule,
    batch_norm::rule,
    padding::rule,
    convolution::rule,
    linear::with_bias,
    linear::rule,
    epilogue::rule,
];

/// Makes `program` ready to run. Its file has tensors of `stored_bytes`.
pub(crate) fn prepare(
    program: &mut Program,
    options: &LoadOptions,
    stored_bytes: usize,
) -> Result<()> {
    if options.passes {
        let budget = Budget(options.folding_budget(stored_bytes).into());
        dead::run(program);
        for (rules, kept) in [(ON_QUANTIZED, Some("DequantizeLinear")), (ON_FOLDED, None)] {
            fold::run(program, options, &budget, kept)?;
            identities::run(program);
            dead::run(program);
            for &rule in rules {
                rewrite(program, &budget, rule);
                dead::run(program);
            }
        }
    }
    last_use::run(&mut program.graph);
    Ok(())
}
