//! Finding the op that makes the first NaN or infinity.

use super::{Call, Gradient, Origin};
use crate::args::Arg;
use crate::backend::complex::as_real;
use crate::backend::reduce::{Reduction, reduce};
use crate::backend::{Array, Complex, Result, Sizes, ensure};
use crate::failure::Outcome;
use std::cell::Cell;
use std::fmt;
use std::panic::Location;

#[derive(Clone, Copy)]
enum Mode {
    Off,
    Forward,
    /// In the backward rule of the op that was called there. Only the rule's results are checked,
    /// since it may compute an infinity and then mask it.
    Backward(Origin),
}

thread_local! {
    static MODE: Cell<Mode> = const { Cell::new(Mode::Off) };
}

/// Runs `body`, and panics at the first op on this thread that gives a NaN or an infinity, tracked
/// or not, forward or backward. The message has the op's name and the file and line of its call.
///
/// An infinity that a forward op was handed, such as that of an attention mask, passes. A backward
/// pass is checked even if its graph was built outside. Every result is read once more, so this is
/// for debugging.
///
/// ```should_panic
/// # use railgrad::{Tensor, autograd::detect_anomaly};
/// let x = Tensor::from([0.0, 4.0]).with_requires_grad();
/// // backward: the derivative of `sqrt` at src/main.rs:4:21 gave an infinity for input 0
/// detect_anomaly(|| x.sqrt().sum().backward(None));
/// ```
pub fn detect_anomaly<R>(body: impl FnOnce() -> R) -> R {
    in_mode(Mode::Forward, body)
}

fn in_mode<R>(mode: Mode, body: impl FnOnce() -> R) -> R {
    struct Restore(Mode);
    impl Drop for Restore {
        fn drop(&mut self) {
            MODE.set(self.0);
        }
    }
    let _restore = Restore(MODE.replace(mode));
    body()
}

#[inline]
pub(super) fn is_on() -> bool {
    !matches!(MODE.get(), Mode::Off)
}

/// The worst among some values.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Health {
    Finite,
    Infinite,
    Nan,
}

impl Health {
    fn of_number(x: f64) -> Self {
        match x {
            _ if x.is_nan() => Self::Nan,
            _ if x.is_infinite() => Self::Infinite,
            _ => Self::Finite,
        }
    }

    fn of(array: &Array) -> Self {
        if array.dtype().is_complex() {
            return Self::of(&as_real(array.clone()).or_panic_in("detect_anomaly"));
        }
        if !array.dtype().is_float() || array.numel() == 0 {
            return Self::Finite;
        }
        let dims: Sizes = (0..array.rank()).collect();
        let [least, most] = [Reduction::Min, Reduction::Max].map(|op| {
            let extreme = reduce(op, array, &dims, array.dtype()).or_panic_in("detect_anomaly");
            Self::of_number(extreme.read(extreme.layout().offset()))
        });
        least.max(most)
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Finite => "finite values",
            Self::Infinite => "an infinity",
            Self::Nan => "NaN",
        })
    }
}

/// The health of an op's inputs, noted before it can overwrite them; `None` outside the mode.
#[derive(Clone, Copy)]
pub(super) struct Watch(Option<Health>);

impl Watch {
    #[inline]
    pub fn begin(inputs: &[Arg]) -> Self {
        Self(is_on().then(|| worst(inputs)))
    }

    /// For an op that only moves values, and so was handed any infinity that it gives.
    #[inline]
    pub fn moving() -> Self {
        Self(is_on().then_some(Health::Infinite))
    }

    /// Checks `output`, and gives the user's line that the op is to be known by.
    #[inline]
    #[track_caller]
    pub fn finish(self, name: &str, output: &Array) -> Origin {
        match self.0 {
            None => Location::caller(),
            Some(inputs) => inspect(name, inputs, output),
        }
    }
}

#[cold]
fn worst(inputs: &[Arg]) -> Health {
    let of_input = |input: &Arg| match input {
        Arg::Borrowed(tensor) => Health::of(tensor.array()),
        Arg::Owned(tensor) => Health::of(tensor.array()),
        Arg::Number(number) => {
            let Complex { re, im } = number.to::<Complex<f64>>();
            Health::of_number(re).max(Health::of_number(im))
        }
    };
    inputs.iter().map(of_input).max().unwrap_or(Health::Finite)
}

#[cold]
#[track_caller]
fn inspect(name: &str, inputs: Health, output: &Array) -> Origin {
    if let Mode::Backward(origin) = MODE.get() {
        return origin;
    }
    let (origin, output) = (Location::caller(), Health::of(output));
    assert!(
        output != Health::Nan && output <= inputs,
        "{name}: the call at {origin} gave {output}{}",
        if inputs == Health::Nan { ", which an input held already" } else { "" }
    );
    origin
}

/// Runs a node, and checks the gradients that reach it and those that it sends on.
#[cold]
pub(super) fn run_checked(call: Call) -> Result<()> {
    let node = call.node;
    for arrived in call.grads.iter().flatten().map(|grad| Health::of(grad.array())) {
        ensure!(
            arrived == Health::Finite,
            Value,
            "the gradient that reached {node} holds {arrived}"
        );
    }
    let send = &mut |input: usize, gradient: Gradient| {
        let sent = Health::of(match &gradient {
            Gradient::Whole(grad) | Gradient::Part(grad, _) => grad.array(),
            Gradient::Rows { rows, .. } => &rows.values,
            _ => unreachable!("in this mode, rules compute their own products"),
        });
        ensure!(
            sent == Health::Finite,
            Value,
            "the derivative of {node} gave {sent} for input {input}"
        );
        (call.send)(input, gradient)
    };
    in_mode(Mode::Backward(node.origin), || node.backward.run(Call { send, ..call }))
}
