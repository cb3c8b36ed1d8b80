//! How an op's error gets its name, and becomes a panic at the user's line or an `Err`.

use crate::backend::{Error, Result};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

thread_local! {
    static IS_TRYING: Cell<bool> = const { Cell::new(false) };
}

/// What unwinds from an op to [`try_ops`].
struct Refusal(Error);

/// The `try_` form of any ops: if one of those in `body` refuses its arguments or cannot allocate its
/// result, `body` ends there and that is the `Err`. It is for shapes, dims or indices from outside.
///
/// ```
/// # use railgrad::{Tensor, try_ops};
/// let x = Tensor::ones([2, 3]);
/// assert!(try_ops(|| x.softmax(1).sum()).is_ok());
/// assert!(try_ops(|| x.softmax(2).sum()).unwrap_err().to_string().starts_with("softmax: "));
/// ```
///
/// It unwinds the stack, but runs no panic hook and prints nothing. Any other panic passes through. In
/// a program that is built with `panic = "abort"`, a refusal is a panic here too.
pub fn try_ops<R>(body: impl FnOnce() -> R) -> Result<R> {
    let outer = IS_TRYING.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(body));
    IS_TRYING.set(outer);
    outcome.map_err(|payload| match payload.downcast::<Refusal>() {
        Ok(refusal) => refusal.0,
        Err(other) => resume_unwind(other),
    })
}

/// As `assert!`, for an op's check of its arguments, which [`try_ops`] makes an `Err`.
macro_rules! require {
    ($condition:expr, $($text:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::failure::fail($crate::backend::error!(Value, $($text)+));
        }
    };
}

pub(crate) use require;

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
pub(crate) fn fail(error: Error) -> ! {
    if cfg!(panic = "unwind") && IS_TRYING.get() {
        resume_unwind(Box::new(Refusal(error)));
    }
    panic!("{error}")
}
