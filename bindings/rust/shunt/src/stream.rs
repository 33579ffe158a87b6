//! Streams, and the scopes in which their work borrows what it uses.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::{size_of, size_of_val};
use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe};
use std::ptr::null_mut;
use std::time::Duration;

use crate::context::SharedContext;
use crate::element::kind::Kind;
use crate::error::{check, require};
use crate::native::{filled, Field, Handle};
use crate::plan::PlanState;
use crate::{sys, Context, Element, Format, Result, View, ViewMut};

#[derive(Debug)]
pub struct Stream<'c> {
    context: SharedContext<'c>,
    raw: *mut c_void,
    is_owned: bool,
}

// SAFETY: a stream is not tied to a thread.
unsafe impl Send for Stream<'_> {}

impl Stream<'_> {
    pub fn new(context: &Context) -> Result<Self> {
        let raw = filled(null_mut(), |stream| unsafe { sys::shunt_stream_create(context.as_raw(), stream) })?;
        Ok(Self { context: context.share(), raw, is_owned: true })
    }

    /// Borrows a `cudaStream_t`, such as cudarc's. Null is the default stream.
    ///
    /// # Safety
    /// The stream is of the context's device and outlives the result. While it is being captured, only
    /// [`enqueue`](Self::enqueue) is used.
    pub unsafe fn from_raw(context: &Context, raw: *mut c_void) -> Self {
        Self { context: context.share(), raw, is_owned: false }
    }

    pub fn as_raw(&self) -> *mut c_void {
        self.raw
    }

    pub fn synchronize(&self) -> Result<()> {
        check(unsafe { sys::shunt_stream_synchronize(self.context.as_raw(), self.raw) })
    }

    /// Lets `work` queue operations, waits for them, and returns the first fault that they met.
    ///
    /// Whatever they use is borrowed until then:
    ///
    /// ```compile_fail,E0597
    /// let context = shunt::Context::new(&Default::default())?;
    /// shunt::Stream::new(&context)?.scope(|queue| {
    ///     let mut short_lived = context.zeros::<u8>(16)?;
    ///     queue.fill(short_lived.view_mut(), 1)
    /// })?;
    /// # Ok::<(), shunt::Error>(())
    /// ```
    ///
    /// And what one stream writes is out of every other's reach:
    ///
    /// ```compile_fail
    /// let context = shunt::Context::new(&Default::default())?;
    /// let (mut buffer, mut other) = (context.zeros::<u8>(16)?, shunt::Stream::new(&context)?);
    /// shunt::Stream::new(&context)?.scope(|outer| {
    ///     let view = buffer.view_mut();
    ///     outer.fill(view, 1)?;
    ///     other.scope(|inner| inner.fill(view, 2))
    /// })?;
    /// # Ok::<(), shunt::Error>(())
    /// ```
    pub fn scope<'env, T>(&'env mut self, work: impl for<'s> FnOnce(&'s Queue<'s, 'env>) -> Result<T>) -> Result<T> {
        let queue = Queue::new(self);
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&queue)));
        let waited = queue.wait();
        let value = outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
        waited.map(|()| value)
    }

    /// Like [`scope`](Self::scope), but returns without waiting. Poll the plans once the stream has been synchronised.
    ///
    /// # Safety
    /// The caller keeps up what the borrows promised until the work has run: nothing that it uses is dropped, and
    /// other threads and streams write none of its inputs and touch none of its outputs or plans.
    pub unsafe fn enqueue<'env, T>(
        &'env mut self,
        work: impl for<'s> FnOnce(&'s Queue<'s, 'env>) -> Result<T>,
    ) -> Result<T> {
        work(&Queue::new(self))
    }
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        if self.is_owned {
            unsafe { sys::shunt_stream_destroy(self.context.as_raw(), self.raw) };
        }
    }
}

/// The plans that a queue has used. They are borrowed for its scope, and so outlive this.
#[derive(Debug, Default)]
struct Claims(RefCell<Vec<*const PlanState>>);

impl Drop for Claims {
    fn drop(&mut self) {
        for &plan in self.0.get_mut().iter() {
            unsafe { &*plan }.release();
        }
    }
}

/// Queues work on a stream, which may borrow for `'s` whatever lives for `'env`.
#[derive(Debug)]
pub struct Queue<'s, 'env: 's> {
    stream: &'env Stream<'env>,
    claims: Claims,
    is_capturing: Cell<bool>,
    scope: PhantomData<(&'s mut &'s (), &'env mut &'env ())>,
}

impl<'s, 'env> Queue<'s, 'env> {
    fn new(stream: &'env Stream<'env>) -> Self {
        Self { stream, claims: Claims::default(), is_capturing: Cell::new(false), scope: PhantomData }
    }

    /// Copies matrices of `[experts, k, n]`, which may have strides, into dense ones of `[experts, n, k]`. It serves
    /// codes and scales of any element type.
    pub fn transpose(&self, output: ViewMut<'s>, input: View<'s>, shape: [usize; 3]) -> Result<()> {
        self.transpose_as(input.kind(), output, input, shape)
    }

    /// The same for four-bit codes, which `u8` views hold two to a byte.
    pub fn transpose_four_bit(&self, output: ViewMut<'s>, input: View<'s>, shape: [usize; 3]) -> Result<()> {
        self.transpose_as(Kind::Nibble, output, input, shape)
    }

    fn transpose_as(
        &self,
        kind: Kind,
        output: ViewMut<'s>,
        input: View<'s>,
        [experts, k, n]: [usize; 3],
    ) -> Result<()> {
        let context = &self.stream.context;
        let source = context.place().stack("input", input, kind, [experts, k, n])?;
        let raw = raw!(shunt_transpose_args {
            input: source.pointer,
            row_stride: source.row_stride,
            expert_stride: source.expert_stride,
            output: context.place().dense("output", output, kind, [experts.saturating_mul(n), k])?,
            k: k.to_raw(),
            n: n.to_raw(),
            num_experts: experts.to_raw(),
            element_bits: kind.bits().to_raw()
        });
        check(unsafe { sys::shunt_weights_transpose(context.as_raw(), &raw, self.stream.raw) })
    }

    /// Packs four-bit codes of `[experts, n, k]`, which may have strides, into dense ones of `format`, a `Packed` or
    /// `W4a8` one. Their scales stay as they are.
    pub fn pack(&self, output: ViewMut<'s>, input: View<'s>, shape: [usize; 3], format: Format) -> Result<()> {
        let [experts, n, k] = shape;
        let place = self.stream.context.place();
        let output = place.dense("output", output, Kind::Nibble, [experts.saturating_mul(n), k])?;
        self.pack_to(Some(output), input, shape, format)
    }

    /// The same in place. The rows must be dense.
    pub fn pack_in_place(&self, codes: ViewMut<'s>, shape: [usize; 3], format: Format) -> Result<()> {
        self.pack_to(None, codes.view(), shape, format)
    }

    fn pack_to(&self, output: Option<*mut c_void>, input: View<'s>, shape: [usize; 3], format: Format) -> Result<()> {
        let [experts, n, k] = shape;
        let context = &self.stream.context;
        let source = context.place().stack("input", input, Kind::Nibble, shape)?;
        let raw = raw!(shunt_pack_args {
            input: source.pointer,
            row_stride: source.row_stride,
            expert_stride: source.expert_stride,
            output: output.unwrap_or(source.pointer),
            n: n.to_raw(),
            k: k.to_raw(),
            num_experts: experts.to_raw(),
            format: format.to_raw()
        });
        // Where the two start alike, the library writes at the input's strides, for which `output` was not checked.
        require(output != Some(raw.input as *mut c_void) || raw.input.is_null(), || {
            "output overlaps input; pack_in_place does that".into()
        })?;
        check(unsafe { sys::shunt_weights_pack(context.as_raw(), &raw, self.stream.raw) })
    }

    /// Copies all of `source` to the start of `destination`. Either may be in host memory.
    pub fn copy(&self, destination: ViewMut<'s>, source: View<'s>) -> Result<()> {
        let (context, bytes) = (&self.stream.context, source.bytes());
        let destination = context.place().copied("destination", destination.view(), bytes)?;
        let source = context.place().copied("source", source, bytes)?;
        check(unsafe { sys::shunt_memory_copy(context.as_raw(), destination, source, bytes, self.stream.raw) })
    }

    pub fn fill(&self, destination: ViewMut<'s>, byte: u8) -> Result<()> {
        let context = &self.stream.context;
        let (pointer, bytes) = context.place().bytes("destination", destination, 0)?;
        check(unsafe { sys::shunt_memory_fill(context.as_raw(), pointer, byte.into(), bytes, self.stream.raw) })
    }

    /// Copies `values` to the start of `destination`, and waits.
    pub fn write<T: Element>(&self, destination: ViewMut<'s>, values: &[T]) -> Result<()> {
        self.check_not_capturing()?;
        let (context, bytes) = (&self.stream.context, size_of_val(values));
        let destination = context.place().copied("destination", destination.view(), bytes)?;
        unsafe { context.copy_now(destination, values.as_ptr().cast(), bytes, self.stream.raw) }
    }

    /// Waits, and returns what `source` then holds.
    pub fn read<T: Element>(&self, source: View<'s>) -> Result<Vec<T>> {
        self.check_not_capturing()?;
        let mut values = vec![T::default(); source.bytes() / size_of::<T>()];
        let (context, bytes) = (&self.stream.context, size_of_val(&values[..]));
        let source = context.place().copied("source", source, bytes)?;
        unsafe { context.copy_now(values.as_mut_ptr().cast(), source, bytes, self.stream.raw) }?;
        Ok(values)
    }

    /// Waits for the work so far, and returns the first fault that it met.
    pub fn wait(&self) -> Result<()> {
        self.check_not_capturing()?;
        let mut outcome = self.stream.synchronize();
        for &plan in self.claims.0.borrow().iter() {
            outcome = outcome.and(unsafe { &*plan }.poll());
        }
        outcome
    }

    /// Runs `function` on another thread, in stream order. It must not call Shunt or CUDA. A panic ends with it.
    pub fn call_host<F: Fn() + Sync>(&self, function: &'s F) -> Result<()> {
        unsafe extern "C" fn call<F: Fn()>(function: *mut c_void) {
            let _ = catch_unwind(AssertUnwindSafe(unsafe { &*function.cast::<F>() }));
        }
        let (context, function) = (self.stream.context.as_raw(), function as *const F as *mut c_void);
        check(unsafe { sys::shunt_stream_call_host(context, Some(call::<F>), function, self.stream.raw) })
    }

    /// Records what `work` queues here, instead of running it.
    ///
    /// ```
    /// let context = shunt::Context::new(&Default::default())?;
    /// let (mut from, mut to) = (context.zeros::<i32>(1)?, context.zeros::<i32>(1)?);
    /// shunt::Stream::new(&context)?.scope(|queue| {
    ///     let (from, to) = (from.view_mut(), to.view_mut());
    ///     let graph = queue.capture(|| queue.copy(to, from.view()))?;
    ///     for step in 1..4 {
    ///         queue.write(from, &[step])?;
    ///         graph.launch()?;
    ///         assert_eq!(queue.read::<i32>(to.view())?, [step]);
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok::<(), shunt::Error>(())
    /// ```
    pub fn capture(&'s self, work: impl FnOnce() -> Result<()>) -> Result<Graph<'s>> {
        let (context, stream) = (self.stream.context.as_raw(), self.stream.raw);
        self.check_not_capturing()?;
        check(unsafe { sys::shunt_graph_begin_capture(context, stream) })?;
        self.is_capturing.set(true);
        let outcome = catch_unwind(AssertUnwindSafe(work));
        self.is_capturing.set(false);
        let end = |graph| unsafe { sys::shunt_graph_end_capture(context, stream, graph) };
        let handle = Handle::new(sys::shunt_graph_destroy, end);
        outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
        Ok(Graph { handle: handle?, stream, scope: PhantomData })
    }

    fn check_not_capturing(&self) -> Result<()> {
        require(!self.is_capturing.get(), || "this call cannot be captured in a graph".into())
    }

    /// Reserves a plan for this queue, since its executions must be in order, and returns the raw stream.
    pub(crate) fn claim(&self, context: &Context, plan: &'s PlanState) -> Result<*mut c_void> {
        require(context.as_raw() == self.stream.context.as_raw(), || {
            "the plan and the stream are of two contexts".into()
        })?;
        let mut claims = self.claims.0.borrow_mut();
        if !claims.contains(&(plan as *const PlanState)) {
            plan.claim()?;
            claims.push(plan);
        }
        Ok(self.stream.raw)
    }
}

/// Recorded work, which can be launched until its scope ends.
#[derive(Debug)]
pub struct Graph<'s> {
    handle: Handle<sys::shunt_graph>,
    stream: *mut c_void,
    scope: PhantomData<&'s ()>,
}

impl Graph<'_> {
    pub fn launch(&self) -> Result<()> {
        check(unsafe { sys::shunt_graph_launch(self.handle.get(), self.stream) })
    }
}

/// A point in a stream's work.
#[derive(Debug)]
pub struct Event<'c> {
    handle: Handle<sys::shunt_event>,
    context: SharedContext<'c>,
    unshared: PhantomData<Cell<()>>,
}

impl Event<'_> {
    pub fn new(context: &Context) -> Result<Self> {
        let create = |event| unsafe { sys::shunt_event_create(context.as_raw(), event) };
        Ok(Self {
            handle: Handle::new(sys::shunt_event_destroy, create)?,
            context: context.share(),
            unshared: PhantomData,
        })
    }

    pub fn record(&mut self, queue: &Queue) -> Result<()> {
        check(unsafe { sys::shunt_event_record(self.handle.get(), self.stream_of(queue)?) })
    }

    /// Holds back `queue`, which may be another context's, until the last record has happened.
    pub fn wait(&self, queue: &Queue) -> Result<()> {
        check(unsafe { sys::shunt_event_wait(self.handle.get(), self.stream_of(queue)?) })
    }

    /// Waits for both events. It is zero if `start` came later.
    pub fn since(&self, start: &Event) -> Result<Duration> {
        let elapsed = |time| unsafe { sys::shunt_event_get_elapsed(start.handle.get(), self.handle.get(), time) };
        filled(0.0, elapsed).map(|microseconds| Duration::from_nanos((microseconds * 1e3) as u64))
    }

    fn stream_of(&self, queue: &Queue) -> Result<*mut c_void> {
        queue.check_not_capturing()?;
        let is_same_backend = queue.stream.context.info().backend == self.context.info().backend;
        require(is_same_backend, || "the event and the stream are of two backends".into())?;
        Ok(queue.stream.raw)
    }
}
