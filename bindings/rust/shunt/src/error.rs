use std::fmt;

use crate::native::{owned_string, Field};
use crate::{sys, ErrorKind};

/// A failed call, with the library's message.
///
/// ```
/// let error = shunt::Checkpoint::open("no/such/folder").unwrap_err();
/// assert_eq!(error.kind(), shunt::ErrorKind::File);
/// assert!(error.message().contains("no/such/folder"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

pub(crate) fn check(status: sys::shunt_status) -> Result<()> {
    if status == sys::SHUNT_OK as i32 {
        return Ok(());
    }
    Err(Error { kind: Field::from_raw(status), message: unsafe { owned_string(sys::shunt_last_error()) } })
}

pub(crate) fn invalid(message: String) -> Error {
    Error { kind: ErrorKind::InvalidArgument, message }
}

pub(crate) fn require(condition: bool, message: impl FnOnce() -> String) -> Result<()> {
    condition.then_some(()).ok_or_else(|| invalid(message()))
}
