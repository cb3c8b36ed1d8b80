//! The one error type.

use std::{fmt, io};

/// A `Result` whose error is railgrad's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes that do not fit each other, or data that does not fit its shape.
    Shape,
    /// A dim or an index out of range.
    Index,
    /// A dtype that the op does not take.
    DType,
    /// An argument or an element that the op cannot work with.
    Value,
    /// More elements than can be counted, or more memory than can be had.
    Memory,
    /// A call that would give wrong gradients, or none.
    Autograd,
    /// A file, a reader or a writer that fails: it is missing, or the disk is full.
    Io,
    /// A file that is damaged, or of another format.
    Format,
    /// A file or a tensor that is sound, but that the other side cannot hold or that is over a limit.
    Unsupported,
}

/// What went wrong. Its text names the op and the cause.
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    /// An error of the given kind and text.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new((kind, message.into())))
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// The same error, with its text opened by `what: `.
    #[cold]
    #[must_use]
    pub fn context(mut self, what: impl fmt::Display) -> Self {
        self.0.1 = format!("{what}: {}", self.0.1);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} error: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                Self::new(ErrorKind::Format, format!("truncated: {error}"))
            }
            io::ErrorKind::InvalidData => Self::new(ErrorKind::Format, format!("damaged: {error}")),
            _ => Self::new(ErrorKind::Io, error.to_string()),
        }
    }
}

/// The one call that an [`error!`](crate::error!) compiles to.
#[cold]
#[inline(never)]
pub fn formatted(kind: ErrorKind, text: fmt::Arguments) -> Error {
    Error::new(kind, fmt::format(text))
}

/// An [`Error`] from the name of its kind and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($text:tt)+) => {
        $crate::error::formatted($crate::error::ErrorKind::$kind, format_args!($($text)+))
    };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error!($($error)+));
        }
    };
}
