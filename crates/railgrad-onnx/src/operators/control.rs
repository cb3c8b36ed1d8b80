//! Branches and loops.

use super::Operator::Control;
use super::Table;
use crate::failure::{ensure, error};
use crate::run::{Call, Run, axis, number};
use railgrad::{Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("If", Control(&["then_branch", "else_branch"], branch)),
    ("Loop", Control(&["body"], repeat)),
    ("Scan", Control(&["body"], scan)),
];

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
    let stacked = body.outputs.len().checked_sub(1 + carried);
    let stacked = stacked.ok_or_else(|| error!(Format, "its body gives too few outputs"))?;
    let mut histories = vec![Vec::new(); stacked];
    for trip in 0..trips {
        if !number::<bool>(&condition)? {
            break;
        }
        run.count_trip()?;
        let inputs = [Tensor::from(trip), condition].into_iter().chain(state).collect();
        state = run.graph(body, inputs)?;
        histories.iter_mut().zip(state.drain(1 + carried..)).for_each(|(all, one)| all.push(one));
        condition = state.remove(0);
    }
    state.extend(histories.iter().map(|history| stack(history, 0)).collect::<Result<Vec<_>>>()?);
    Ok(state)
}

/// After no trip there is nothing to take a shape from.
fn stack(history: &[Tensor], axis: i64) -> Result<Tensor> {
    if history.is_empty() { Tensor::try_zeros([0]) } else { Tensor::try_stack(history, axis) }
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
    let mut outputs = vec![Vec::new(); call.node.graphs[0].outputs.len()];
    for sample in 0..samples {
        run.count_trip()?;
        let inputs = inputs.iter().map(|input| input.select(0, sample)).collect();
        outputs
            .iter_mut()
            .zip(scan_sequence(call, run, inputs)?)
            .for_each(|(all, one)| all.push(one));
    }
    outputs.iter().map(|samples| stack(samples, 0)).collect()
}

fn scan_sequence(call: &Call, run: &mut Run, mut state: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let node = call.node;
    let body = &node.graphs[0];
    let scanned: usize = node.require("num_scan_inputs")?;
    ensure!((1..=state.len()).contains(&scanned), Format, "it cannot scan {scanned} inputs");
    let carried = state.len() - scanned;
    ensure!(body.outputs.len() >= carried, Format, "its body gives too few outputs");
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
    let mut histories = vec![Vec::new(); body.outputs.len() - carried];
    for trip in 0..trips {
        run.count_trip()?;
        state.extend(sequences.iter().map(|sequence| sequence.select(0, trip)));
        state = run.graph(body, state)?;
        histories.iter_mut().zip(state.drain(carried..)).for_each(|(all, one)| all.push(one));
    }
    for (position, mut history) in histories.into_iter().enumerate() {
        if setting("scan_output_directions", position)? != 0 {
            history.reverse();
        }
        state.push(stack(&history, setting("scan_output_axes", position)?)?);
    }
    Ok(state)
}
