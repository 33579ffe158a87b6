//! Memory as queued work sees it, and the checks that keep that work inside it.

use std::cell::Cell;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::size_of;

use crate::element::kind::Kind;
use crate::error::{invalid, require, Result};
use crate::native::Field;
use crate::{DType, Element};

/// Where memory lies, or where a context works. Every context can address `Anywhere`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Host,
    Gpu(usize),
    Anywhere,
}

/// The memory of a view, without its layout.
#[derive(Clone, Copy, Debug)]
struct Span {
    address: usize,
    bytes: usize,
    kind: Kind,
    place: Option<Place>,
}

/// Memory that the work of one [`Queue`](crate::Queue) reads. The default stands for an argument that is left out.
#[derive(Clone, Copy, Debug, Default)]
pub struct View<'s> {
    address: usize,
    bytes: usize,
    kind: Kind,
    row_stride: usize,
    expert_stride: usize,
    place: Option<Place>,
    zero_points: Option<Span>,
    // `'s` is invariant, which ties a view to one scope. So no stream can reach what another one writes.
    scope: PhantomData<*mut Cell<&'s ()>>,
}

/// Memory that the work of one [`Queue`](crate::Queue) writes. It is `Copy`, since that work runs in order.
#[derive(Clone, Copy, Debug, Default)]
pub struct ViewMut<'s>(View<'s>);

macro_rules! layout_methods {
    () => {
        /// The same memory from element `start` on.
        ///
        /// # Panics
        /// If `start` is past the end, or the view has zero points.
        pub fn skip(mut self, start: usize) -> Self {
            let view = self.inner();
            let bytes = start.saturating_mul(view.kind.bits() / 8);
            view.bytes = view.bytes.checked_sub(bytes).expect("start is past the end of the view");
            view.address += bytes;
            assert!(view.zero_points.is_none(), "skip within scales and zero points before joining them");
            self
        }

        /// Rows that start `stride` elements apart. Four-bit codes count one each.
        pub fn with_row_stride(mut self, stride: usize) -> Self {
            self.inner().row_stride = stride;
            self
        }
    };
}

impl<'s> View<'s> {
    layout_methods!();

    /// Host memory, for copies and for the CPU backend.
    pub fn of_slice<T: Element>(values: &'s [T]) -> Self {
        Self::new(values.as_ptr(), values.len(), Place::Host)
    }

    /// Memory of another library, such as candle or cudarc.
    ///
    /// # Safety
    /// The context can address `len` elements there. They stay allocated, and are written by no other stream or thread,
    /// until the work has run.
    pub unsafe fn from_raw_parts<T: Element>(pointer: *const T, len: usize) -> Self {
        Self::new(pointer, len, Place::Anywhere)
    }

    /// Experts' matrices that start `stride` elements apart.
    pub fn with_expert_stride(self, stride: usize) -> Self {
        Self { expert_stride: stride, ..self }
    }

    /// The scales of INT4 [`Weights`](crate::Weights), with a `u8` zero point for each. The scales' strides serve both.
    pub fn with_zero_points(self, zero_points: View<'s>) -> Self {
        let View { address, bytes, kind, place, .. } = zero_points;
        Self { zero_points: Some(Span { address, bytes, kind, place }), ..self }
    }

    /// Returns the scales alone, and their zero points.
    pub(crate) fn split_zero_points(self) -> (Self, Self) {
        let scales = Self { zero_points: None, ..self };
        let laid_out = |Span { address, bytes, kind, place }| Self { address, bytes, kind, place, ..scales };
        (scales, self.zero_points.map_or_else(Self::default, laid_out))
    }

    pub(crate) fn new<T: Element>(pointer: *const T, len: usize, place: Place) -> Self {
        let bytes = len.saturating_mul(size_of::<T>());
        Self { address: pointer as usize, bytes, kind: T::KIND, place: Some(place), ..Self::default() }
    }

    fn inner(&mut self) -> &mut Self {
        self
    }

    pub(crate) fn pointer(&self) -> *mut c_void {
        self.address as *mut c_void
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    pub(crate) fn is_given(&self) -> bool {
        self.place.is_some()
    }

    /// This view's kind if it is among `allowed`. Otherwise the first of them, which a check then holds the view to.
    pub(crate) fn kind_among(&self, allowed: &[Kind]) -> Kind {
        if allowed.contains(&self.kind) {
            self.kind
        } else {
            allowed[0]
        }
    }

    /// The element type of an argument that may be of any floating-point type.
    pub(crate) fn dtype(&self, name: &str) -> Result<DType> {
        let dtype = self.kind.dtype().or_else(|| self.place.is_none().then(DType::default));
        dtype.ok_or_else(|| invalid(format!("{name} holds {:?}; it must hold Bf16, F16 or f32", self.kind)))
    }
}

impl<'s> ViewMut<'s> {
    layout_methods!();

    /// Host memory, for copies and for the CPU backend.
    pub fn of_slice<T: Element>(values: &'s mut [T]) -> Self {
        Self::new(values.as_mut_ptr(), values.len(), Place::Host)
    }

    /// Memory of another library, such as candle or cudarc.
    ///
    /// # Safety
    /// The context can address `len` elements there. They stay allocated, and are used by no other stream or thread,
    /// until the work has run.
    pub unsafe fn from_raw_parts<T: Element>(pointer: *mut T, len: usize) -> Self {
        Self::new(pointer, len, Place::Anywhere)
    }

    /// Lets later work of the same queue read this memory.
    pub fn view(self) -> View<'s> {
        self.0
    }

    pub(crate) fn new<T: Element>(pointer: *mut T, len: usize, place: Place) -> Self {
        Self(View::new(pointer, len, place))
    }

    fn inner(&mut self) -> &mut View<'s> {
        &mut self.0
    }
}

impl<'s> From<ViewMut<'s>> for View<'s> {
    fn from(view: ViewMut<'s>) -> Self {
        view.0
    }
}

/// The elements spanned by `count` runs of `inner` elements that start `stride` apart. A stride of 0 means dense.
pub(crate) fn reach(count: usize, stride: usize, inner: usize) -> usize {
    match (count, stride, inner) {
        (0, _, _) | (_, _, 0) => 0,
        (_, 0, _) => count.saturating_mul(inner),
        _ => (count - 1).saturating_mul(stride).saturating_add(inner),
    }
}

/// A view that has passed its checks. An omitted one is null, and the library refuses it if it is required.
pub(crate) struct Bound {
    pub pointer: *mut c_void,
    pub row_stride: i64,
    pub expert_stride: i64,
}

impl Place {
    /// Checks that a context here can address `view`, and that it holds `experts` matrices of `kind`.
    pub(crate) fn stack(self, name: &str, view: View, kind: Kind, [experts, rows, width]: [usize; 3]) -> Result<Bound> {
        require(view.zero_points.is_none(), || format!("{name} takes no zero points"))?;
        if let Some(place) = view.place {
            require(place == self || place == Place::Anywhere, || {
                format!("{name} is in {place:?} memory, but the context works in {self:?} memory")
            })?;
            require(view.kind.stands_for(kind), || format!("{name} holds {:?}; it must hold {kind:?}", view.kind))?;
            let matrix = reach(rows, view.row_stride, width);
            let dense_step = rows.saturating_mul(view.row_stride);
            let step = if view.expert_stride == 0 { dense_step } else { view.expert_stride };
            let (needed, held) = (reach(experts, step, matrix), view.bytes as u128 * 8 / kind.bits() as u128);
            require(needed as u128 <= held, || format!("{name} holds {held} elements, but {needed} are needed"))?;
        }
        let (row_stride, expert_stride) = (view.row_stride.to_raw(), view.expert_stride.to_raw());
        Ok(Bound { pointer: view.pointer(), row_stride, expert_stride })
    }

    pub(crate) fn matrix<'s>(
        self,
        name: &str,
        view: impl Into<View<'s>>,
        kind: impl Into<Kind>,
        [rows, width]: [usize; 2],
    ) -> Result<Bound> {
        let view = view.into();
        require(view.expert_stride == 0, || format!("{name} takes no expert stride"))?;
        self.stack(name, view, kind.into(), [1, rows, width])
    }

    pub(crate) fn dense<'s, T>(
        self,
        name: &str,
        view: impl Into<View<'s>>,
        kind: impl Into<Kind>,
        shape: [usize; 2],
    ) -> Result<*mut T> {
        let bound = self.matrix(name, view, kind, shape)?;
        require(bound.row_stride == 0, || format!("{name} takes no row stride"))?;
        Ok(bound.pointer.cast())
    }

    /// Checks a view of any element type, and returns its address and its size in bytes.
    pub(crate) fn bytes<'s>(
        self,
        name: &str,
        view: impl Into<View<'s>>,
        needed: usize,
    ) -> Result<(*mut c_void, usize)> {
        let view = View { kind: Kind::Byte, ..view.into() };
        Ok((self.dense(name, view, Kind::Byte, [1, needed])?, view.bytes))
    }

    /// Checks the source or the destination of a copy, which may also be in host memory.
    pub(crate) fn copied(self, name: &str, view: View, needed: usize) -> Result<*mut c_void> {
        let place = if view.place == Some(Place::Host) { Place::Host } else { self };
        Ok(place.bytes(name, view, needed)?.0)
    }
}
