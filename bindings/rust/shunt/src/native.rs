//! Converts Rust's values to the structs and handles of capi.h, and back.

use std::ffi::{CStr, CString};
use std::os::raw::c_char;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::error::{check, invalid, Result};

/// A type that stands for a field of type `Raw`.
pub(crate) trait Field<Raw> {
    fn to_raw(&self) -> Raw;
    fn from_raw(raw: Raw) -> Self;
}

impl<T: Copy> Field<T> for T {
    fn to_raw(&self) -> T {
        *self
    }
    fn from_raw(raw: T) -> T {
        raw
    }
}

impl Field<i32> for bool {
    fn to_raw(&self) -> i32 {
        i32::from(*self)
    }
    fn from_raw(raw: i32) -> bool {
        raw != 0
    }
}

/// A count that does not fit saturates, so that the library refuses it.
macro_rules! count_fields {
    ($($raw:ty),*) => {$(
        impl Field<$raw> for usize {
            fn to_raw(&self) -> $raw {
                <$raw>::try_from(*self).unwrap_or(<$raw>::MAX)
            }
            fn from_raw(raw: $raw) -> usize {
                usize::try_from(raw).unwrap_or(0)
            }
        }
    )*};
}
count_fields!(i32, i64);

/// A C struct that is zero but for its size and the fields given.
macro_rules! raw {
    ($name:ident $({ $($fields:tt)* })?) => {{
        #[allow(clippy::needless_update)]
        let raw = shunt_sys::$name {
            struct_size: std::mem::size_of::<shunt_sys::$name>(),
            $($($fields)*,)?
            ..Default::default()
        };
        raw
    }};
}

/// An enumeration of capi.h. The first variant is the default, and stands for values that this crate does not know.
macro_rules! enumeration {
    ($(#[$doc:meta])* $name:ident { $first:ident = $first_value:ident $(, $variant:ident = $value:ident)* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(i32)]
        pub enum $name {
            #[default]
            $first = shunt_sys::$first_value as i32,
            $($variant = shunt_sys::$value as i32,)*
        }

        impl $crate::native::Field<i32> for $name {
            fn to_raw(&self) -> i32 {
                *self as i32
            }
            fn from_raw(raw: i32) -> Self {
                [$(Self::$variant),*].into_iter().find(|&known| known as i32 == raw).unwrap_or_default()
            }
        }
    };
}

/// Declares the Rust form of a struct of capi.h, with conversions both ways. The fields after `and` are pointers or
/// flags in C, so the code that uses the struct converts those itself.
macro_rules! record {
    (
        $(#[$doc:meta])* $name:ident = $raw:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)? }
        $(and { $($(#[$extra_doc:meta])* $extra:ident: $extra_type:ty),* $(,)? })?
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq)]
        #[allow(clippy::derive_partial_eq_without_eq)] // some hold floats
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
            $($($(#[$extra_doc])* pub $extra: $extra_type,)*)?
        }

        #[allow(dead_code)] // most structs cross in one direction only
        impl $name {
            pub(crate) fn raw(&self) -> shunt_sys::$raw {
                self.over(raw!($raw))
            }

            /// Sets this struct's fields in `base`, and keeps the others.
            pub(crate) fn over(&self, base: shunt_sys::$raw) -> shunt_sys::$raw {
                shunt_sys::$raw { $($field: $crate::native::Field::to_raw(&self.$field),)* ..base }
            }

            pub(crate) fn read(raw: &shunt_sys::$raw) -> Self {
                Self { $($field: $crate::native::Field::from_raw(raw.$field),)* $($($extra: Default::default(),)*)? }
            }

            /// Makes a call that fills the struct in.
            pub(crate) fn query(call: impl FnOnce(*mut shunt_sys::$raw) -> i32) -> $crate::Result<Self> {
                $crate::native::filled(raw!($raw), call).map(|raw| Self::read(&raw))
            }
        }
    };
}

/// A setter for each field, since other crates cannot write a literal of a struct that may grow.
macro_rules! setters {
    ($($field:ident: $type:ty),*) => {$(
        #[must_use]
        pub fn $field(mut self, $field: $type) -> Self {
            self.$field = $field;
            self
        }
    )*};
}

/// Like `record!`, for settings that came after version 1.0. The struct may grow.
macro_rules! options {
    (
        $(#[$doc:meta])* $name:ident = $raw:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)? }
        $(and { $($(#[$extra_doc:meta])* $extra:ident: $extra_type:ty),* $(,)? })?
    ) => {
        record! {
            $(#[$doc])*
            #[non_exhaustive]
            $name = $raw { $($(#[$field_doc])* $field: $type),* }
            $(and { $($(#[$extra_doc])* $extra: $extra_type),* })?
        }

        impl $name {
            setters!($($field: $type),* $($(, $extra: $extra_type)*)?);
        }
    };
}

/// Declares arguments that came after version 1.0, which their user converts itself. The struct may grow.
macro_rules! extras {
    ($(#[$doc:meta])* $name:ident $(<$scope:lifetime>)? { $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        #[non_exhaustive]
        pub struct $name $(<$scope>)? {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl $(<$scope>)? $name $(<$scope>)? {
            setters!($($field: $type),*);
        }
    };
}

/// Returns what `call` writes over `value` through its output pointer.
pub(crate) fn filled<T>(mut value: T, call: impl FnOnce(*mut T) -> i32) -> Result<T> {
    check(call(&mut value)).map(|()| value)
}

/// Owns one of the library's objects.
#[derive(Debug)]
pub(crate) struct Handle<T> {
    pointer: *mut T,
    destroy: unsafe extern "C" fn(*mut T),
}

// SAFETY: no object of the library is tied to a thread. An owner that must not be shared holds a `Cell`.
unsafe impl<T> Send for Handle<T> {}
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    pub(crate) fn new(destroy: unsafe extern "C" fn(*mut T), create: impl FnOnce(*mut *mut T) -> i32) -> Result<Self> {
        filled(std::ptr::null_mut(), create).map(|pointer| Self { pointer, destroy })
    }

    pub(crate) fn get(&self) -> *mut T {
        self.pointer
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        unsafe { (self.destroy)(self.pointer) }
    }
}

pub(crate) fn raw_counts<Raw>(counts: &[usize]) -> Vec<Raw>
where
    usize: Field<Raw>,
{
    counts.iter().map(Field::to_raw).collect()
}

pub(crate) fn null_if_empty<T>(values: &[T]) -> *const T {
    values.first().map_or(std::ptr::null(), |_| values.as_ptr())
}

pub(crate) fn null_if_none<T>(value: &Option<T>) -> *const T {
    value.as_ref().map_or(std::ptr::null(), |value| value)
}

pub(crate) fn c_string(name: &str, text: impl AsRef<Path>) -> Result<CString> {
    CString::new(text.as_ref().as_os_str().as_bytes()).map_err(|_| invalid(format!("{name} holds a NUL byte")))
}

/// # Safety
/// `text` is a live C string, or null: an older library leaves the fields that it does not know at zero.
pub(crate) unsafe fn owned_string(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// Holds what a description's C struct points to.
#[derive(Default)]
pub(crate) struct Arena(Vec<Box<dyn std::any::Any>>);

impl Arena {
    /// Returns the values' address, or null if there are none.
    pub(crate) fn keep<T: 'static>(&mut self, values: Vec<T>) -> *const T {
        let pointer = null_if_empty(&values);
        self.0.push(Box::new(values));
        pointer
    }
}

/// Converts a plan's description to its C struct.
pub(crate) trait Describe {
    type Raw;
    fn describe(&self, ranks: &crate::MeshDesc, arena: &mut Arena) -> Result<Self::Raw>;
}

/// Implements `Describe` for a description whose only pointers, named in the braces, are kernel configurations.
macro_rules! describe {
    ($name:ident = $raw:ident $({ $($config:ident),* })?) => {
        impl $crate::native::Describe for $name {
            type Raw = shunt_sys::$raw;
            fn describe(&self, _: &$crate::MeshDesc, _arena: &mut $crate::native::Arena) -> Result<Self::Raw> {
                Ok(shunt_sys::$raw { $($($config: _arena.keep(vec![self.$config.raw()]),)*)? ..self.raw() })
            }
        }
    };
}
