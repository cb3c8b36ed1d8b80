//! Reads an einsum equation into labels, and checks it against the operands' shapes.

use super::MAX_LABELS;
use crate::backend::{Result, Sizes, ensure, error};

/// The labels of the letters, in the order of an implicit output. Those of an ellipsis follow them.
const LETTERS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// A label for each dim of each operand, and of the result.
pub(super) struct Equation {
    pub inputs: Vec<Sizes>,
    pub output: Sizes,
}

/// What is written for one tensor: its letters, and how many of them come before an ellipsis.
struct Subscripts {
    letters: Vec<usize>,
    ellipsis: Option<usize>,
}

impl Subscripts {
    fn parse(text: &str) -> Result<Self> {
        let letters = |text: &str| -> Result<Vec<usize>> {
            let label = |symbol: char| {
                LETTERS.find(symbol).ok_or_else(|| match symbol {
                    '.' => error!(Value, "a `.` is not part of an ellipsis, `...`"),
                    '-' | '>' => error!(Value, "a `{symbol}` is not part of the one arrow, `->`"),
                    ',' => error!(Value, "there can be only one output"),
                    _ => error!(Value, "`{symbol}` is not a letter from a to z or A to Z"),
                })
            };
            text.chars().filter(|symbol| !symbol.is_whitespace()).map(label).collect()
        };
        let Some((before, after)) = text.split_once("...") else {
            return Ok(Self { letters: letters(text)?, ellipsis: None });
        };
        ensure!(!after.contains("..."), Value, "`{}` has more than one ellipsis", text.trim());
        let before = letters(before)?;
        Ok(Self { ellipsis: Some(before.len()), letters: [before, letters(after)?].concat() })
    }

    /// With the ellipsis spelled out as `len` dims. They count from the last, and so broadcast.
    fn labels(&self, len: usize) -> Sizes {
        let (before, after) = self.letters.split_at(self.ellipsis.unwrap_or(0));
        let covered = (0..self.ellipsis.map_or(0, |_| len)).rev().map(|nth| LETTERS.len() + nth);
        before.iter().copied().chain(covered).chain(after.iter().copied()).collect()
    }
}

fn name(label: usize) -> &'static str {
    LETTERS.get(label..=label).unwrap_or("...")
}

impl Equation {
    pub fn new(text: &str, shapes: &[&[usize]]) -> Result<Self> {
        let (left, right) =
            text.split_once("->").map_or((text, None), |(left, right)| (left, Some(right)));
        let terms = left.split(',').map(Subscripts::parse).collect::<Result<Vec<_>>>()?;
        let (written, given) = (terms.len(), shapes.len());
        ensure!(
            written == given,
            Value,
            "it has subscripts for {written} operands, but got {given}"
        );

        let (mut inputs, mut widest) = (Vec::new(), 0);
        for (operand, (term, dims)) in terms.iter().zip(shapes).enumerate() {
            let (letters, covered) =
                (term.letters.len(), dims.len().saturating_sub(term.letters.len()));
            let labels = term.labels(covered);
            let fits = labels.len() == dims.len();
            ensure!(fits, Shape, "operand {operand} has {letters} subscripts, but shape {dims:?}");
            widest = widest.max(covered);
            inputs.push(labels);
        }
        let most = MAX_LABELS - LETTERS.len();
        ensure!(widest <= most, Shape, "an ellipsis can cover {most} dims, not {widest}");
        check_sizes(&inputs, shapes)?;

        let uses = |label| inputs.iter().flatten().filter(|&&other| other == label).count();
        let output = match right {
            Some(text) => Subscripts::parse(text)?,
            None => {
                let letters = (0..LETTERS.len()).filter(|&label| uses(label) == 1).collect();
                Subscripts { letters, ellipsis: Some(0) }
            }
        };
        for (nth, &label) in output.letters.iter().enumerate() {
            let (is_new, name) = (!output.letters[..nth].contains(&label), name(label));
            ensure!(uses(label) > 0, Value, "the output's `{name}` is in no operand");
            ensure!(is_new, Value, "the output has `{name}` twice");
        }
        Ok(Self { output: output.labels(widest), inputs })
    }
}

/// Dims of one label have one size. Between operands, a size of 1 broadcasts.
fn check_sizes(inputs: &[Sizes], shapes: &[&[usize]]) -> Result<()> {
    let mut known = [None::<(usize, usize)>; MAX_LABELS];
    for (operand, (labels, dims)) in inputs.iter().zip(shapes).enumerate() {
        for (&label, &size) in labels.iter().zip(*dims) {
            let name = name(label);
            let agrees =
                labels.iter().zip(*dims).all(|(&other, &len)| other != label || len == size);
            ensure!(
                agrees,
                Shape,
                "operand {operand} of shape {dims:?} repeats `{name}` at two sizes"
            );
            if size != 1 {
                let (first, len) = *known[label].get_or_insert((operand, size));
                ensure!(
                    len == size,
                    Shape,
                    "`{name}` has size {len} in operand {first} of shape {:?}, but size {size} in \
                     operand {operand} of shape {dims:?}",
                    shapes[first]
                );
            }
        }
    }
    Ok(())
}
