//! Choosing the weights of a module that are quantised, and their formats.

use super::Param;
use super::quantized_weight::QuantizedWeight;
use super::visit::{AnyModule, Member, walk};
use crate::backend::quant::format::check_quantizer;
use crate::backend::{DType, Result, ensure, memory};
use crate::quant::Format;
use std::collections::HashMap;

/// A layer with fewer outputs, such as a classifier's head or a router, takes no time to speak of, and
/// its errors decide the answer.
const MIN_OUTPUTS: usize = 32;

/// Quantising a table saves only memory. Tables of positions and token types have fewer rows, and
/// their errors would reach every token; vocabularies have more.
const MIN_TABLE_ROWS: usize = 10_000;

/// How often a module holds a parameter, and as what.
#[derive(Default)]
struct Uses {
    all: usize,
    products: usize,
    transposed_products: usize,
    lookups: usize,
}

impl Uses {
    /// The format in which a weight of the shape `dims` is held, if any, when `asked` is asked for.
    fn format(&self, dims: &[usize], asked: Format) -> Option<Format> {
        let (outputs, inputs) = match *dims {
            [inputs, outputs] if self.transposed_products == self.all => (outputs, inputs),
            [outputs, inputs] if self.products + self.lookups == self.all => (outputs, inputs),
            _ => return None,
        };
        // Four bits in a table cost a small language model a tenth of its perplexity.
        let format = if self.lookups > 0 { Format::Q8_0 } else { asked };
        let min_outputs = if self.lookups == self.all { MIN_TABLE_ROWS } else { MIN_OUTPUTS };
        let fits = inputs > 0 && inputs.is_multiple_of(format.block_len());
        (fits && outputs >= min_outputs).then_some(format)
    }
}

#[track_caller]
pub(super) fn quantize(module: &dyn AnyModule, asked: Format) -> Result<()> {
    check_quantizer(asked)?;
    let mut params = Vec::new();
    let mut uses = HashMap::<usize, Uses>::new();
    walk(module, |name, member| match member {
        Member::Param(param) => {
            let uses = uses.entry(param.0.id()).or_default();
            if uses.all == 0 {
                params.push((name.to_owned(), param.clone()));
            }
            uses.all += 1;
        }
        Member::Linear(layer) if layer.is_transposed => {
            uses.entry(layer.weight.0.id()).or_default().transposed_products += 1;
        }
        Member::Linear(layer) => uses.entry(layer.weight.0.id()).or_default().products += 1,
        Member::Projection(weight) => uses.entry(weight.0.id()).or_default().products += 1,
        Member::Table(table) => uses.entry(table.0.id()).or_default().lookups += 1,
        _ => {}
    });
    for (name, param) in params.iter().filter(|(_, param)| param.format().is_none()) {
        let uses = &uses[&param.0.id()];
        let Some(format) = uses.format(param.shape().dims(), asked) else { continue };
        convert(param, format, uses.transposed_products > 0)
            .map_err(|error| error.context(format_args!("`{name}`")))?;
        // Else the memory of the floats would be kept for reuse.
        memory::empty_cache();
    }
    ensure!(
        params.iter().any(|(_, param)| param.format().is_some()),
        Unsupported,
        "no weight can be quantised: that takes a linear layer with at least {MIN_OUTPUTS} outputs, \
         or a table with at least {MIN_TABLE_ROWS} rows, whose rows are a multiple of {} long",
        asked.block_len()
    );
    Ok(())
}

#[track_caller]
fn convert(param: &Param, format: Format, is_transposed: bool) -> Result<()> {
    let dtype = param.0.dtype_for(DType::F32);
    param.0.hold_quantized(QuantizedWeight::new(&param.0.value(), format, is_transposed, dtype)?);
    Ok(())
}
