use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::{size_of, size_of_val};
use std::ptr::null_mut;

use crate::context::SharedContext;
use crate::error::{check, require};
use crate::native::{filled, Handle};
use crate::view::Place;
use crate::{sys, Context, Element, Memory, Result, View, ViewMut};

/// Elements in a context's memory. Allocating and dropping one may wait for all work on the device.
///
/// ```
/// let context = shunt::Context::new(&Default::default())?;
/// assert_eq!(context.upload(&[1, 2, 3])?.to_vec()?, [1, 2, 3]);
/// # Ok::<(), shunt::Error>(())
/// ```
#[derive(Debug)]
pub struct Buffer<'c, T: Element> {
    context: SharedContext<'c>,
    address: usize,
    len: usize,
    place: Place,
    peer_visible: Option<Handle<sys::shunt_buffer>>,
    element: PhantomData<T>,
}

impl Context {
    pub fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<'static, T>> {
        self.zeros_in(Memory::Device, len)
    }

    pub fn zeros_in<T: Element>(&self, memory: Memory, len: usize) -> Result<Buffer<'static, T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        let allocate = |pointer| unsafe { sys::shunt_memory_allocate(self.as_raw(), memory as i32, bytes, pointer) };
        let mut buffer = Buffer::cleared(self, filled(null_mut(), allocate)?, len, None)?;
        if memory == Memory::PinnedHost {
            buffer.place = Place::Anywhere;
        }
        Ok(buffer)
    }

    pub fn upload<T: Element>(&self, values: &[T]) -> Result<Buffer<'static, T>> {
        let mut buffer = self.zeros(values.len())?;
        buffer.copy_from_slice(values)?;
        Ok(buffer)
    }

    /// # Safety
    /// Both sides hold `bytes`, and no other stream is using them.
    pub(crate) unsafe fn copy_now(
        &self,
        destination: *mut c_void,
        source: *const c_void,
        bytes: usize,
        stream: *mut c_void,
    ) -> Result<()> {
        check(unsafe { sys::shunt_memory_copy(self.as_raw(), destination, source, bytes, stream) })?;
        check(unsafe { sys::shunt_stream_synchronize(self.as_raw(), stream) })
    }
}

impl<T: Element> Buffer<'_, T> {
    /// Takes ownership of the memory, and zeroes it.
    pub(crate) fn cleared(
        context: &Context,
        pointer: *mut c_void,
        len: usize,
        peer_visible: Option<Handle<sys::shunt_buffer>>,
    ) -> Result<Self> {
        let place = context.place();
        let buffer = Self {
            context: context.share(),
            address: pointer as usize,
            len,
            place,
            peer_visible,
            element: PhantomData,
        };
        check(unsafe { sys::shunt_memory_fill(context.as_raw(), pointer, 0, len * size_of::<T>(), null_mut()) })?;
        check(unsafe { sys::shunt_stream_synchronize(context.as_raw(), null_mut()) })?;
        Ok(buffer)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address in the context's memory.
    pub fn as_ptr(&self) -> *mut T {
        self.address as *mut T
    }

    pub fn view(&self) -> View<'_> {
        View::new(self.as_ptr(), self.len, self.place)
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        ViewMut::new(self.as_ptr(), self.len, self.place)
    }

    pub fn copy_from_slice(&mut self, values: &[T]) -> Result<()> {
        require(values.len() == self.len, || format!("{} values cannot fill a buffer of {}", values.len(), self.len))?;
        unsafe { self.context.copy_now(self.as_ptr().cast(), values.as_ptr().cast(), size_of_val(values), null_mut()) }
    }

    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = vec![T::default(); self.len];
        let bytes = size_of_val(&values[..]);
        unsafe { self.context.copy_now(values.as_mut_ptr().cast(), self.as_ptr().cast(), bytes, null_mut()) }?;
        Ok(values)
    }
}

impl<T: Element> Drop for Buffer<'_, T> {
    fn drop(&mut self) {
        if self.peer_visible.is_none() {
            unsafe { sys::shunt_memory_free(self.context.as_raw(), self.as_ptr().cast()) };
        }
    }
}
