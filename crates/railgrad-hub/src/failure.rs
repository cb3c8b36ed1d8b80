//! Short ways to make the library's errors, and to warn.

use railgrad::Error;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

/// An [`Error`] from the name of its kind and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($text:tt)+) => {
        railgrad::Error::new(railgrad::ErrorKind::$kind, format!($($text)+))
    };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::error!($($error)+)),
        }
    };
}

pub use crate::{ensure, error};

/// Opens the text of an error with the file that it is about.
pub fn in_file(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::from(cause).context(path.display())
}

/// Tells the user of something that does not stop the work. Neither does a closed stderr.
pub fn warn(text: impl Display) {
    _ = writeln!(io::stderr(), "warning: {text}");
}
