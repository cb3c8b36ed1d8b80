//! Runs one case and compares what comes back with what PyTorch gave.

use crate::case::{Case, list};
use crate::ops;
use crate::placement::Placement;
use railgrad::Tensor;
use serde_json::Value;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

struct Panic {
    report: String,
    /// Whether it was reported at the line that called the op. Any other is a bug, not a refusal.
    is_refusal: bool,
}

thread_local! {
    static LAST_PANIC: Cell<Option<Panic>> = const { Cell::new(None) };
}

/// Keeps panics off the terminal, and notes where they were reported.
pub fn watch_panics() {
    panic::set_hook(Box::new(|info| {
        let callers = Path::new(file!()).with_file_name("ops");
        let is_refusal =
            info.location().is_some_and(|at| Path::new(at.file()).starts_with(callers));
        LAST_PANIC.set(Some(Panic { report: info.to_string().replace('\n', " "), is_refusal }));
    }));
}

/// Gives the reason if the case fails in any placement.
pub fn judge(case: &Case) -> Result<(), String> {
    for placement in Placement::ALL {
        let verdict = panic::catch_unwind(AssertUnwindSafe(|| run(case, placement)));
        let verdict = verdict.unwrap_or_else(|_| match LAST_PANIC.take() {
            Some(Panic { is_refusal: true, .. }) if case.json["error"] == true => Ok(()),
            Some(Panic { report, .. }) => Err(report),
            None => Err("a worker thread panicked".into()),
        });
        verdict.map_err(|reason| format!("{reason} ({placement:?} inputs)"))?;
    }
    Ok(())
}

fn run(case: &Case, placement: Placement) -> Result<(), String> {
    let arguments = case.arguments(placement);
    let outputs =
        ops::call(case.op(), &arguments).ok_or_else(|| format!("unknown op `{}`", case.op()))?;
    if case.json["error"] == true {
        return Err("gave a result, but must be refused".into());
    }
    let expected = list(&case.json["outputs"]);
    if outputs.len() != expected.len() {
        return Err(format!("gave {} outputs instead of {}", outputs.len(), expected.len()));
    }
    for (position, (output, expected)) in outputs.iter().zip(expected).enumerate() {
        compare(case, output, expected).map_err(|reason| format!("output {position} {reason}"))?;
    }

    let Some(grads) = case.json["grads"].as_object() else { return Ok(()) };
    let seeded = outputs
        .iter()
        .zip(list(&case.json["upstream"]))
        .filter(|(output, seed)| output.requires_grad() && !seed.is_null());
    let weighted = seeded.map(|(output, seed)| (output * placement.of(case.tensor(seed))).sum());
    if let Some(total) = weighted.reduce(|total, term| total + term) {
        total.backward(None);
    }
    for (name, expected) in grads {
        let input = arguments.tensor(name);
        let grad = input.grad().unwrap_or_else(|| input.zeros_like());
        compare(case, &grad, expected)
            .map_err(|reason| format!("the gradient of `{name}` {reason}"))?;
    }
    Ok(())
}

fn compare(case: &Case, got: &Tensor, expectation: &Value) -> Result<(), String> {
    let want = case.tensor(expectation);
    if (got.dtype(), got.dims()) != (want.dtype(), want.dims()) {
        return Err(format!(
            "is {} {} instead of {} {}",
            got.dtype(),
            got.shape(),
            want.dtype(),
            want.shape()
        ));
    }
    if !want.dtype().is_float() {
        return all_agree::<i64>(got, want, |got, want| got == want);
    }
    let [rtol, atol] =
        ["rtol", "atol"].map(|name| expectation[name].as_f64().expect("a tolerance"));
    all_agree::<f64>(got, want, |got, want| {
        let is_close =
            got.is_finite() && want.is_finite() && (got - want).abs() <= atol + rtol * want.abs();
        got == want || (got.is_nan() && want.is_nan()) || is_close
    })
}

fn all_agree<T: railgrad::Element>(
    got: &Tensor,
    want: &Tensor,
    agree: impl Fn(T, T) -> bool,
) -> Result<(), String> {
    let pairs = got.to_vec::<T>().into_iter().zip(want.to_vec::<T>());
    match pairs.enumerate().find(|&(_, (got, want))| !agree(got, want)) {
        Some((position, (got, want))) => {
            Err(format!("has {got:?} instead of {want:?} at element {position}"))
        }
        None => Ok(()),
    }
}
