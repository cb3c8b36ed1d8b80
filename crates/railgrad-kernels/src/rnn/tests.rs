//! Sweeps and their gradients against plain loops in `f64`, one sequence at a time.

use super::schedule::{Schedule, Split};
use super::{Cell, Steps, Sweep};
use crate::array::Array;
use crate::dtype::DType::{self, BF16, F32, F64};
use crate::testing::{Rng, at_every_level, at_every_thread_count, values};
use std::sync::Arc;

const CELLS: [Cell; 4] = [Cell::Lstm, Cell::Gru, Cell::Tanh, Cell::Relu];

const FEATURES: usize = 5;

struct Case {
    sweep: Sweep,
    units: usize,
    inputs: Vec<Array>,
    grads: Vec<Option<Array>>,
}

impl Case {
    fn new(rng: &mut Rng, cell: Cell, lengths: &[usize], units: usize, weights: DType) -> Self {
        let dtype = if weights == F64 { F64 } else { F32 };
        let steps = Arc::new(Steps::new(lengths.to_vec()));
        let directions = 1 + rng.below(2);
        let biases = 2 * rng.below(2);
        let sums = cell.gates() * units;
        let state = [directions, lengths.len(), units];
        let mut inputs = vec![rng.array(dtype, &[steps.rows(), FEATURES], 1.0)];
        let mut grads = vec![Some(rng.array(dtype, &[steps.rows(), directions * units], 1.0))];
        for _ in 0..cell.states() {
            inputs.push(rng.array(dtype, &state, 1.0));
            grads.push(Some(rng.array(dtype, &state, 1.0)));
        }
        for _ in 0..directions {
            inputs.push(rng.array(weights, &[sums, FEATURES], 0.5));
            inputs.push(rng.array(weights, &[sums, units], 1.0 / units as f64));
            inputs.extend((0..biases).map(|_| rng.array(dtype, &[sums], 0.5)));
        }
        Self { sweep: Sweep { cell, steps, directions }, units, inputs, grads }
    }

    /// The outputs, and the gradients of the inputs.
    fn run(&self) -> [Vec<Vec<f64>>; 2] {
        let swept = self.sweep.forward(&self.inputs).unwrap();
        let needed = vec![true; self.inputs.len()];
        let grads = self.sweep.backward(&self.inputs, swept.kept, &self.grads, &needed).unwrap();
        [swept.outputs.iter().map(values).collect(), grads.iter().flatten().map(values).collect()]
    }

    fn naive(&self, inputs: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let Sweep { cell, ref steps, directions } = self.sweep;
        let units = self.units;
        let operands = self.sweep.operands(inputs);
        let mut output = vec![0.0; steps.rows() * directions * units];
        let mut end = operands.start.to_vec();
        for (direction, weights) in operands.weights.iter().enumerate() {
            for sequence in 0..steps.batch() {
                let rows = (0..steps.count()).filter_map(|step| steps.at(step).nth(sequence));
                let mut rows = Vec::from_iter(rows);
                if direction == 1 {
                    rows.reverse();
                }
                let own = (direction * steps.batch() + sequence) * units;
                for row in rows {
                    let x = &operands.x[row * FEATURES..][..FEATURES];
                    let input = affine(weights.input, x, weights.biases.first());
                    let hidden =
                        affine(weights.hidden, &end[0][own..][..units], weights.biases.last());
                    for unit in 0..units {
                        let at = |gate: usize| gate * units + unit;
                        let sum = |gate: usize| input[at(gate)] + hidden[at(gate)];
                        let gate = |gate: usize| 1.0 / (1.0 + (-sum(gate)).exp());
                        end[0][own + unit] = match cell {
                            Cell::Lstm => {
                                let c = &mut end[1][own + unit];
                                *c = gate(1) * *c + gate(0) * sum(2).tanh();
                                gate(3) * c.tanh()
                            }
                            Cell::Gru => {
                                let candidate = (input[at(2)] + gate(0) * hidden[at(2)]).tanh();
                                (1.0 - gate(1)) * candidate + gate(1) * end[0][own + unit]
                            }
                            Cell::Tanh => sum(0).tanh(),
                            Cell::Relu => sum(0).max(0.0),
                        };
                        output[(row * directions + direction) * units + unit] = end[0][own + unit];
                    }
                }
            }
        }
        [vec![output], end].concat()
    }

    /// Each gradient is checked along a random line, by central differences.
    fn check(&self, rng: &mut Rng) {
        const STEP: f64 = 1e-7;
        let is_double = self.inputs[0].dtype() == F64;
        let inputs = Vec::from_iter(self.inputs.iter().map(values::<f64>));
        let [outputs, grads] = self.run();
        let what = format!("{:?} of {} units", self.sweep, self.units);
        for (got, expected) in outputs.concat().iter().zip(self.naive(&inputs).concat()) {
            assert!((got - expected).abs() < if is_double { 1e-12 } else { 1e-5 }, "{what}");
        }
        let upstream = Vec::from_iter(self.grads.iter().flatten().flat_map(values::<f64>));
        assert_eq!(grads.len(), inputs.len());
        for (nth, grad) in grads.iter().enumerate() {
            let line = Vec::from_iter(grad.iter().map(|_| rng.float()));
            let loss = |step: f64| {
                let mut moved = inputs.clone();
                moved[nth].iter_mut().zip(&line).for_each(|(x, along)| *x += step * along);
                dot(&self.naive(&moved).concat(), &upstream)
            };
            let error = dot(grad, &line) - (loss(STEP) - loss(-STEP)) / (2.0 * STEP);
            let tolerance = if is_double { 1e-6 } else { 2e-5 } * (1.0 + dot(grad, grad).sqrt());
            assert!(error.abs() < tolerance, "gradient {nth} is off by {error} for {what}");
        }
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn affine(weight: &[f64], x: &[f64], bias: Option<&Vec<f64>>) -> Vec<f64> {
    let rows = weight.chunks(x.len()).enumerate();
    rows.map(|(nth, row)| dot(row, x) + bias.map_or(0.0, |bias| bias[nth])).collect()
}

#[test]
fn sweeps_and_gradients_match_plain_loops() {
    let shapes: [(&[usize], usize); 8] = [
        (&[], 3),
        (&[0, 0], 3),
        (&[1], 70),
        (&[1; 19], 17),
        (&[3, 2, 0], 1),
        (&[33], 20),
        (&[14, 12, 7], 35),
        (&[7, 6, 6, 5, 4, 3, 1, 1, 0], 67),
    ];
    at_every_level(|| {
        let mut rng = Rng::new(1);
        for (nth, (lengths, units)) in shapes.into_iter().enumerate() {
            for (turn, cell) in CELLS.into_iter().enumerate() {
                let weights = [F32, F64, BF16][(nth + turn) % 3];
                Case::new(&mut rng, cell, lengths, units, weights).check(&mut rng);
            }
        }
    });
}

#[test]
fn no_bit_depends_on_the_thread_count() {
    let ragged = Vec::from_iter((0..17).rev().map(|nth| nth / 3));
    let shapes: [(&[usize], usize); 5] =
        [(&ragged, 70), (&[4; 9], 200), (&[20, 13], 200), (&[1; 18], 140), (&[2; 5], 260)];
    let mut rng = Rng::new(2);
    for (lengths, units) in shapes {
        for cell in [Cell::Lstm, Cell::Gru] {
            let case = Case::new(&mut rng, cell, lengths, units, F32);
            at_every_thread_count(|| case.run());
        }
    }
}

#[test]
fn threads_take_sequences_unless_too_few_share_the_weights() {
    for (batch, units, directions, split) in [
        (1, 8, 2, Split::Serial),
        (1, 64, 1, Split::Sequences(1)),
        (1, 512, 1, Split::Units(2)),
        (8, 64, 1, Split::Sequences(2)),
        (8, 1024, 1, Split::Units(2)),
        (32, 128, 2, Split::Sequences(1)),
        (128, 256, 1, Split::Sequences(2)),
    ] {
        let steps = &Steps::new(vec![50; batch]);
        let schedule = Schedule { steps, directions, gates: 4, units, element_bytes: 4 };
        assert_eq!(schedule.split(2), split, "{batch} sequences of {units} units");
    }
}

#[test]
fn groups_have_equal_shares_of_the_rows() {
    let steps = Steps::new(vec![6, 6, 4, 3, 3, 2, 0]);
    assert_eq!([0, 1].map(|nth| steps.group(2, nth)), [0..2, 2..7]);
}
