//! Making sure that all ranks have the same model.

use super::link::{Link, hash};
use crate::backend::{Result, error};
use crate::nn::Param;
use std::collections::HashMap;

/// A line for each member of a model: its name, and all else that the ranks must agree on.
#[derive(Default)]
pub(super) struct Roster(String);

impl Roster {
    pub fn add(&mut self, name: &str, facts: impl std::fmt::Display) {
        self.0 += &format!("{}\t{facts}\n", name.escape_debug());
    }

    pub fn of_params(params: &[(String, Param)]) -> Self {
        let mut roster = Self::default();
        for (name, param) in params {
            let frozen = if param.requires_grad() { "" } else { "frozen " };
            let format = param.format().map_or(String::new(), |format| format!(" in {format}"));
            roster.add(name, format_args!("{frozen}{}{format}", param.signature()));
        }
        roster
    }

    /// Gives every rank the same error, with the first difference from rank 0.
    pub fn check(&self, link: &mut Link, call: &str) -> Result<()> {
        let hashes = link.greet(call, hash(&self.0))?;
        let Some(rank) = hashes.iter().position(|&other| other != hashes[0]) else { return Ok(()) };
        let all = link.gather(call, self.0.as_bytes())?;
        let [first, other] = [0, rank].map(|rank| String::from_utf8_lossy(&all[rank]));
        Err(error!(Value, "the ranks' models differ: {}", difference(&first, &other, rank)))
    }
}

fn difference(first: &str, other: &str, rank: usize) -> String {
    let [first, other] = [first, other]
        .map(|text| text.lines().filter_map(|line| line.split_once('\t')).collect::<Vec<_>>());
    let facts = [&first, &other].map(|lines| lines.iter().copied().collect::<HashMap<_, _>>());
    for (name, _) in first.iter().chain(&other) {
        let [here, there] = facts.each_ref().map(|facts| *facts.get(name).unwrap_or(&"absent"));
        if here != there {
            return format!("`{name}` is {here} on rank 0, but {there} on rank {rank}");
        }
    }
    let moved = first.iter().zip(&other).find(|(here, there)| here != there);
    let name = moved.map_or("", |((name, _), _)| name);
    format!("`{name}` has another place in the model on rank {rank} than on rank 0")
}
