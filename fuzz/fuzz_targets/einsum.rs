//! An equation, a line break, and the operands' shapes as in `23,3`. It must give an error, or the
//! sum that its definition gives.
#![no_main]

use railgrad::Tensor;
use railgrad_fuzz::capped;
use std::collections::BTreeMap;

/// The most elements of an operand, and the most terms of a sum.
const LIMIT: usize = 256;

/// The dims of an ellipsis count from the last. They sort before the letters, outermost first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Covered(isize),
    Letter(char),
}

fn labels(term: &str, covered: usize) -> Vec<Label> {
    let letters = |text: &str| {
        Vec::from_iter(text.chars().filter(char::is_ascii_alphabetic).map(Label::Letter))
    };
    let Some((before, after)) = term.split_once("...") else { return letters(term) };
    [letters(before), (-(covered as isize)..0).map(Label::Covered).collect(), letters(after)]
        .concat()
}

/// The shape and the values, for an equation that is valid.
fn by_definition(equation: &str, operands: &[Tensor]) -> (Vec<usize>, Vec<f64>) {
    let (left, right) = equation.split_once("->").unzip();
    let terms = left.unwrap_or(equation).split(',').zip(operands);
    let inputs =
        Vec::from_iter(terms.map(|(term, x)| labels(term, x.rank() - labels(term, 0).len())));
    let mut sizes = BTreeMap::new();
    for (&label, &size) in inputs.iter().flatten().zip(operands.iter().flat_map(Tensor::dims)) {
        let known = sizes.entry(label).or_insert(1);
        *known = if size == 1 { *known } else { size };
    }
    let is_covered = |label: &&Label| matches!(label, Label::Covered(_));
    let is_lone =
        |label: &Label| inputs.iter().flatten().filter(|&other| other == label).count() == 1;
    let output = match right {
        Some(term) => labels(term, sizes.keys().filter(is_covered).count()),
        None => sizes.keys().filter(|label| is_covered(label) || is_lone(label)).copied().collect(),
    };

    let dims = Vec::from_iter(output.iter().map(|label| sizes[label]));
    let mut sums = vec![0.0; dims.iter().product()];
    for mut rest in 0..sizes.values().product() {
        let mut at = BTreeMap::new();
        for (label, size) in &sizes {
            at.insert(label, rest % size);
            rest /= size;
        }
        let element = |(x, labels): (&Tensor, &Vec<Label>)| {
            x.get_as::<f64>(&Vec::from_iter(
                labels.iter().zip(x.dims()).map(|(label, size)| at[label] % size),
            ))
        };
        let position = output.iter().fold(0, |position, label| position * sizes[label] + at[label]);
        sums[position] += operands.iter().zip(&inputs).map(element).product::<f64>();
    }
    (dims, sums)
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (equation, shapes) = text.rsplit_once('\n').unwrap_or((text, ""));
    let shapes = Vec::from_iter(
        shapes
            .split(',')
            .map(|shape| Vec::from_iter(shape.bytes().map(|byte| usize::from(byte % 4)))),
    );
    // A result that is truly large is no fault, but takes its time.
    let span =
        |dims: &[usize]| dims.iter().fold(1usize, |span, &size| span.saturating_mul(size.max(1)));
    if span(&shapes.concat()) > LIMIT * LIMIT || shapes.iter().any(|dims| span(dims) > LIMIT) {
        return;
    }
    // Values from -1 to 2 keep every sum exact.
    let operand = |(nth, dims): (usize, &Vec<usize>)| {
        let values =
            (0..dims.iter().product()).map(|i: usize| ((i * i / 3 + i + nth) % 4) as f64 - 1.0);
        Tensor::from_data(values.collect(), dims).unwrap()
    };
    let operands = Vec::from_iter(shapes.iter().enumerate().map(operand));
    let Ok(got) = capped(16 << 20, || Tensor::try_einsum(equation, &operands)) else { return };
    if span(&shapes.concat()) <= 4 * LIMIT && operands.len() < 32 {
        assert_eq!((got.dims().to_vec(), got.to_vec()), by_definition(equation, &operands));
    }
});
