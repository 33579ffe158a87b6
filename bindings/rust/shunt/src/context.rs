use crate::native::{filled, owned_string, Field, Handle};
use crate::view::Place;
use crate::{sys, Backend, Result};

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

record! {
    #[non_exhaustive]
    ContextInfo = shunt_context_info {
        memory_bytes: usize,
        backend: Backend,
        device: usize,
        sm_count: usize,
        sm_budget: usize,
    } and {
        /// The name of the card or processor.
        name: String,
        /// Why `Backend::Auto` took the CPU. It is empty otherwise.
        fallback_reason: String,
    }
}

/// One rank's share of a GPU or of the CPU. What is made from it borrows it:
///
/// ```compile_fail,E0505
/// let context = shunt::Context::new(&Default::default())?;
/// let stream = shunt::Stream::new(&context)?;
/// drop(context);
/// # Ok::<(), shunt::Error>(())
/// ```
#[derive(Debug)]
pub struct Context {
    handle: Handle<sys::shunt_context>,
    info: ContextInfo,
}

impl Context {
    pub fn new(desc: &ContextDesc) -> Result<Self> {
        let create = |context| unsafe { sys::shunt_context_create(&desc.raw(), context) };
        let handle = Handle::new(sys::shunt_context_destroy, create)?;
        let info = filled(raw!(shunt_context_info), |info| unsafe { sys::shunt_context_get_info(handle.get(), info) })?;
        let sys::shunt_context_info { name, fallback_reason, .. } = info;
        let (name, fallback_reason) = unsafe { (owned_string(name), owned_string(fallback_reason)) };
        Ok(Self { handle, info: ContextInfo { name, fallback_reason, ..ContextInfo::read(&info) } })
    }

    pub fn info(&self) -> &ContextInfo {
        &self.info
    }

    pub fn as_raw(&self) -> *mut sys::shunt_context {
        self.handle.get()
    }

    pub(crate) fn place(&self) -> Place {
        match self.info.backend {
            Backend::Cuda => Place::Gpu(self.info.device),
            _ => Place::Host,
        }
    }
}
