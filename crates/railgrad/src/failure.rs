//! How an op's error gets its name, and becomes a panic at the user's line.

use crate::backend::{Error, Result};

pub(crate) trait Outcome<T>: Sized {
    /// Opens the error's text with the name of `op`.
    fn in_op(self, op: &str) -> Result<T>;

    /// Panics with an error that names its op already.
    #[track_caller]
    fn or_panic(self) -> T;

    /// Panics with the error, under the name of `op`.
    #[inline]
    #[track_caller]
    fn or_panic_in(self, op: &str) -> T {
        self.in_op(op).or_panic()
    }
}

impl<T> Outcome<T> for Result<T> {
    #[inline]
    fn in_op(self, op: &str) -> Result<T> {
        self.map_err(|error| error.context(op))
    }

    #[inline]
    fn or_panic(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => fail(error),
        }
    }
}

#[cold]
#[track_caller]
fn fail(error: Error) -> ! {
    panic!("{error}")
}
