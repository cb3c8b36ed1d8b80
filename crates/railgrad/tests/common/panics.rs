//! The text and the place of a panic, for several test targets.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::Once;

pub struct Panic {
    pub message: String,
    /// Where it was reported.
    pub file: String,
}

/// What `call` gives, or how it panics.
pub fn outcome_of<R>(call: impl FnOnce() -> R) -> Result<R, Panic> {
    thread_local!(static FILE: Cell<String> = const { Cell::new(String::new()) });
    static WATCH: Once = Once::new();
    WATCH.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            FILE.set(info.location().map_or("", Location::file).into());
            report(info);
        }));
    });
    panic::catch_unwind(AssertUnwindSafe(call)).map_err(|payload| {
        let message = payload
            .downcast_ref::<String>()
            .cloned()
            .or(payload.downcast_ref::<&str>().map(|text| text.to_string()));
        Panic { message: message.expect("a message"), file: FILE.take() }
    })
}

/// The message that `call` panics with. The panic must be reported in the caller's own file.
#[track_caller]
pub fn panic_of<R>(call: impl FnOnce() -> R) -> String {
    let Err(Panic { message, file }) = outcome_of(call) else { panic!("the call did not panic") };
    assert_eq!(file, Location::caller().file(), "where {message:?} was reported");
    message
}
