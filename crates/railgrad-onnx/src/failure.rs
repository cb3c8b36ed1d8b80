//! Short ways to make the library's errors.

/// An [`Error`](railgrad::Error) from the name of its kind and a format string.
macro_rules! error {
    ($kind:ident, $($text:tt)+) => {
        railgrad::Error::new(railgrad::ErrorKind::$kind, format!($($text)+))
    };
}

/// Returns an [`error!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::failure::error!($($error)+)),
        }
    };
}

pub(crate) use {ensure, error};
