//! Branches and loops.

use super::Operator::Control;
use super::Table;
use crate::failure::{ensure, error};
use crate::file::bytes_of;
use crate::graph::Graph;
use crate::run::{Call, Run, axis, number};
use crate::{Dim, Port};
use railgrad::{DType, Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("If", Control(&["then_branch", "else_branch"], branch)),
    ("Loop", Control(&["body"], repeat)),
    ("Scan", Control(&["body"], scan)),
];

/// The most values that wait to be stacked. Each takes memory, even if it has no elements.
const MAX_KEPT: usize = 1 << 22;

fn branch(call: &mut Call, run: &mut Run) -> Result<Vec<Tensor>> {
    let holds = call.number::<bool>(0)?.ok_or_else(|| error!(Format, "it has no condition"))?;
    run.graph(&call.node.graphs[usize::from(!holds)], Vec::new())
}

/// Runs the body on the trip's number, the condition and the state. It gives the next condition and
/// state, and then values that are stacked over the trips.
fn repeat(call: &mut Call, run: &mut Run) -> Result<Vec<Tensor>> {
    let body = &call.node.graphs[0];
    let trips = call.number::<i64>(0)?.unwrap_or(i64::MAX);
    let mut condition = call.optional(1).cloned().unwrap_or_else(|| Tensor::from(true));
    let mut state = call.take_from(2)?;
    let carried = state.len();
    let mut histories = History::of_outputs(body, 1 + carried)?;
    for trip in 0..trips {
        if !number::<bool>(&condition)? {
            break;
        }
        run.count_trip()?;
        let inputs = [Tensor::from(trip), condition].into_iter().chain(state).collect();
        state = run.graph(body, inputs)?;
        record(&mut histories, state.drain(1 + carried..), run)?;
        condition = state.remove(0);
    }
    state.extend(histories.iter().map(History::stacked).collect::<Result<Vec<_>>>()?);
    Ok(state)
}

/// The values that an output of a loop's body has had.
struct History<'a> {
    declared: Option<&'a Port>,
    values: Vec<Tensor>,
    bytes: usize,
}

impl<'a> History<'a> {
    /// One for each output from `first` on.
    fn of_outputs(body: &'a Graph, first: usize) -> Result<Vec<Self>> {
        let ports = body.declared.get(first..);
        let ports = ports.ok_or_else(|| error!(Format, "its body gives too few outputs"))?;
        let new =
            |port: &'a Option<Port>| Self { declared: port.as_ref(), values: Vec::new(), bytes: 0 };
        Ok(ports.iter().map(new).collect())
    }

    /// After no trip, only the declaration tells the dtype and the other dims.
    fn stacked(&self) -> Result<Tensor> {
        if !self.values.is_empty() {
            return Tensor::try_stack(&self.values, 0);
        }
        let dims = self.declared.iter().flat_map(|port| port.dims.iter().flatten());
        let sizes = dims.map(|dim| if let Dim::Fixed(size) = *dim { size } else { 0 });
        let dtype = self.declared.and_then(|port| port.dtype).unwrap_or(DType::F32);
        Tensor::try_zeros_with(Vec::from_iter([0].into_iter().chain(sizes)), dtype)
    }
}

fn record(
    histories: &mut [History],
    outputs: impl IntoIterator<Item = Tensor>,
    run: &Run,
) -> Result<()> {
    let kept = histories.first().map_or(0, |first| first.values.len()) * histories.len();
    ensure!(kept < MAX_KEPT, Unsupported, "its trips give over {MAX_KEPT} values to stack");
    for (history, output) in histories.iter_mut().zip(outputs) {
        history.bytes = history.bytes.saturating_add(bytes_of(&output));
        let limit = run.options.max_tensor_bytes;
        ensure!(
            history.bytes <= limit,
            Memory,
            "an output is over the limit `max_tensor_bytes` of {limit}"
        );
        history.values.push(output);
    }
    Ok(())
}

/// Runs the body on the state and on a slice of each other input.
fn scan(call: &mut Call, run: &mut Run) -> Result<Vec<Tensor>> {
    if call.opset() >= 9 {
        let inputs = call.take_from(0)?;
        return scan_sequence(call, run, inputs);
    }
    // Opset 8 has a batch dim in front of everything.
    ensure!(call.optional(0).is_none(), Unsupported, "`sequence_lens` is not supported");
    let inputs = call.take_from(1)?;
    let samples = inputs.first().map_or(0, |first| first.dim_size(0));
    run.check_trips(samples as u64)?;
    let mut outputs = History::of_outputs(&call.node.graphs[0], 0)?;
    for sample in 0..samples {
        run.count_trip()?;
        let inputs = inputs.iter().map(|input| input.select(0, sample)).collect();
        record(&mut outputs, scan_sequence(call, run, inputs)?, run)?;
    }
    outputs.iter().map(History::stacked).collect()
}

fn scan_sequence(call: &Call, run: &mut Run, mut state: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let node = call.node;
    let body = &node.graphs[0];
    let scanned: usize = node.require("num_scan_inputs")?;
    ensure!((1..=state.len()).contains(&scanned), Format, "it cannot scan {scanned} inputs");
    let carried = state.len() - scanned;
    let setting = |name: &str, position: usize| -> Result<i64> {
        Ok(node.get_or::<&[i64]>(name, &[])?.get(position).copied().unwrap_or(0))
    };
    let directions = if call.opset() >= 9 { "scan_input_directions" } else { "directions" };
    let mut sequences = Vec::new();
    for (position, input) in state.drain(carried..).enumerate() {
        let input = input.movedim(axis(setting("scan_input_axes", position)?, input.rank())?, 0);
        sequences.push(if setting(directions, position)? == 0 { input } else { input.flip(0) });
    }
    let trips = sequences[0].dim_size(0);
    let agree = sequences.iter().all(|sequence| sequence.dim_size(0) == trips);
    ensure!(agree, Shape, "the scanned inputs differ in length");
    run.check_trips(trips as u64)?;
    let mut histories = History::of_outputs(body, carried)?;
    for trip in 0..trips {
        run.count_trip()?;
        state.extend(sequences.iter().map(|sequence| sequence.select(0, trip)));
        state = run.graph(body, state)?;
        record(&mut histories, state.drain(carried..), run)?;
    }
    for (position, mut history) in histories.into_iter().enumerate() {
        if setting("scan_output_directions", position)? != 0 {
            history.values.reverse();
        }
        state.push(history.stacked()?.movedim(0, setting("scan_output_axes", position)?));
    }
    Ok(state)
}
