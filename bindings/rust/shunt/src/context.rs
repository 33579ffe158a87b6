use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use crate::native::{filled, owned_string, Field, Handle};
use crate::view::Place;
use crate::{sys, Backend, CodePath, Result};

/// The library's version: major * 10000 + minor * 100 + patch.
pub fn version() -> i32 {
    unsafe { sys::shunt_version() }
}

/// The number of CUDA devices of any kind: 0 where there is no driver.
pub fn device_count() -> Result<usize> {
    filled(0i32, |count| unsafe { sys::shunt_device_count(count) }).map(Field::from_raw)
}

record! {
    ContextDesc = shunt_context_desc {
        backend: Backend,
        device: usize,
        /// Ranks that share a GPU divide its SMs.
        sm_budget: usize,
        cpu_threads: usize,
    }
}

options! {
    /// The settings that [`ContextDesc`] lacks.
    ContextOptions = shunt_context_desc {
        code_path: CodePath,
        /// What a block of the portable path may use; 0 is what the card offers.
        shared_bytes: usize,
    }
}

record! {
    #[non_exhaustive]
    ContextInfo = shunt_context_info {
        memory_bytes: usize,
        backend: Backend,
        device: usize,
        sm_count: usize,
        sm_budget: usize,
        code_path: CodePath,
        shared_bytes: usize,
    } and {
        /// The name of the card or processor.
        name: String,
        /// Why `Backend::Auto` took the CPU. It is empty otherwise.
        fallback_reason: String,
    }
}

/// One rank's share of a GPU or of the CPU. What is made from it keeps it alive, and does not borrow it:
///
/// ```
/// let context = shunt::Context::new(&Default::default())?;
/// let buffer = context.upload(&[1, 2, 3])?;
/// drop(context);
/// assert_eq!(buffer.to_vec()?, [1, 2, 3]);
/// # Ok::<(), shunt::Error>(())
/// ```
#[derive(Debug)]
pub struct Context(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    handle: Handle<sys::shunt_context>,
    info: ContextInfo,
}

impl Context {
    pub fn new(desc: &ContextDesc) -> Result<Self> {
        Self::with_options(desc, &ContextOptions::default())
    }

    pub fn with_options(desc: &ContextDesc, options: &ContextOptions) -> Result<Self> {
        let create = |context| unsafe { sys::shunt_context_create(&options.over(desc.raw()), context) };
        let handle = Handle::new(sys::shunt_context_destroy, create)?;
        let info = filled(raw!(shunt_context_info), |info| unsafe { sys::shunt_context_get_info(handle.get(), info) })?;
        let sys::shunt_context_info { name, fallback_reason, .. } = info;
        let (name, fallback_reason) = unsafe { (owned_string(name), owned_string(fallback_reason)) };
        let info = ContextInfo { name, fallback_reason, ..ContextInfo::read(&info) };
        Ok(Self(Arc::new(Shared { handle, info })))
    }

    pub fn info(&self) -> &ContextInfo {
        &self.0.info
    }

    pub fn as_raw(&self) -> *mut sys::shunt_context {
        self.0.handle.get()
    }

    pub(crate) fn share(&self) -> SharedContext<'static> {
        SharedContext(Self(Arc::clone(&self.0)), PhantomData)
    }

    pub(crate) fn place(&self) -> Place {
        match self.0.info.backend {
            Backend::Cuda => Place::Gpu(self.0.info.device),
            _ => Place::Host,
        }
    }
}

/// Keeps a context alive for an object that was made from it. `'c` constrains nothing: it is there because programs
/// written for version 1.0, whose objects borrowed their context, name it in their types.
#[derive(Debug)]
pub(crate) struct SharedContext<'c>(Context, PhantomData<&'c ()>);

impl Deref for SharedContext<'_> {
    type Target = Context;
    fn deref(&self) -> &Context {
        &self.0
    }
}
