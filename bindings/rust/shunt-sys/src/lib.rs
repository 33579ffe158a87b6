//! The C ABI of Shunt, as bindgen translates it. `<shunt/capi.h>` documents it, and the `shunt` crate makes it safe.
//!
//! ```
//! assert!(unsafe { shunt_sys::shunt_version() } >= shunt_sys::SHUNT_VERSION);
//! ```
#![allow(non_camel_case_types)]

include!("capi.rs");
