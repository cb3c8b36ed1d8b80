//! Recurrent layers, which take whole sequences, and cells, which take one step.

mod cells;
mod functional;
mod layers;
mod options;
mod stack;
mod weights;

pub use cells::{GruCell, LstmCell, RnnCell};
pub use functional::Recurrence;
pub use layers::{Gru, Lstm, Rnn};
pub use options::{Nonlinearity, RnnOptions};
