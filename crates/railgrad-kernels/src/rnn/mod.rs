//! Recurrent layers: one sweep of an LSTM, a GRU or an Elman RNN over a batch, and its gradient.
//!
//! A sequence of vectors is a matrix with a row for each step of each sequence, as `steps` orders
//! them. `sweep` does all that does not wait for the step before as single products over those rows.
//! What does wait is in `recurrence`: for each step a `product` by the recurrent weights, and then one
//! pass over the `gates`. `schedule` shares that among the threads.

mod gates;
mod product;
mod recurrence;
mod schedule;
mod steps;
mod sweep;
#[cfg(test)]
mod tests;

pub use steps::Steps;
pub use sweep::{Operands, Sweep, Swept, Weights};

/// What one step computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    /// Input, forget, candidate and output gates, in that order, and a cell state.
    Lstm,
    /// Reset, update and candidate gates, in that order.
    Gru,
    /// Elman's, with `tanh`.
    Tanh,
    /// Elman's, with `relu`.
    Relu,
}

impl Cell {
    /// The rows of a weight matrix for each hidden unit.
    pub fn gates(self) -> usize {
        match self {
            Self::Lstm => 4,
            Self::Gru => 3,
            Self::Tanh | Self::Relu => 1,
        }
    }

    /// The parts of the state. The hidden state, which is also the output, is the first.
    pub fn states(self) -> usize {
        match self {
            Self::Lstm => 2,
            Self::Gru | Self::Tanh | Self::Relu => 1,
        }
    }

    /// What a step keeps for each unit besides its gates and its hidden state; see `gates::Block`.
    fn extras(self) -> usize {
        match self {
            Self::Lstm => 1,
            Self::Gru => self.gates(),
            Self::Tanh | Self::Relu => 0,
        }
    }
}
