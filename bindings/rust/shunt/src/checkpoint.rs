//! Hugging Face folders and safetensors files.

use std::ffi::c_void;
use std::mem::size_of_val;
use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe};
use std::path::Path;
use std::{ptr, thread};

use crate::context::SharedContext;
use crate::element::kind::Kind;
use crate::error::{check, require};
use crate::exchange::slots;
use crate::native::{c_string, filled, null_if_empty, owned_string, raw_counts, Field, Handle};
use crate::view::Place;
use crate::{sys, Context, DType, Element, Format, MoeDesc, PartitionDesc, Result, View};

record! {
    #[non_exhaustive]
    CheckpointInfo = shunt_checkpoint_info {
        num_layers: usize,
        first_moe_layer: usize,
    } and {
        model_type: String,
    }
}

record! {
    LayerDesc = shunt_layer_desc {
        layer: usize,
        rank: usize,
        num_ranks: usize,
    } and {
        /// The format to convert the experts to while loading. `None` keeps the stored one.
        format: Option<Format>,
        /// The expert in each slot of the whole mesh; empty if expert e is in slot e.
        slot_experts: Vec<usize>,
    }
}

/// A folder of config.json and single or sharded safetensors, memory-mapped.
#[derive(Debug)]
pub struct Checkpoint {
    handle: Handle<sys::shunt_checkpoint>,
    info: CheckpointInfo,
}

impl Checkpoint {
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = c_string("folder", folder)?;
        let open = |checkpoint| unsafe { sys::shunt_checkpoint_open(folder.as_ptr(), checkpoint) };
        let handle = Handle::new(sys::shunt_checkpoint_destroy, open)?;
        let get_info = |info| unsafe { sys::shunt_checkpoint_get_info(handle.get(), info) };
        let raw = filled(raw!(shunt_checkpoint_info), get_info)?;
        let sys::shunt_checkpoint_info { model_type, .. } = raw;
        let info = CheckpointInfo { model_type: unsafe { owned_string(model_type) }, ..CheckpointInfo::read(&raw) };
        Ok(Self { handle, info })
    }

    pub fn info(&self) -> &CheckpointInfo {
        &self.info
    }

    /// Describes a layer of the model, in its stored format. The caller then sets `max_tokens`.
    pub fn describe(&self, layer: usize) -> Result<MoeDesc> {
        MoeDesc::query(|desc| unsafe { sys::shunt_checkpoint_describe(self.handle.get(), layer.to_raw(), desc) })
    }

    /// Reads only this rank's experts.
    pub fn load(&self, context: &Context, desc: &LayerDesc) -> Result<Layer<'static>> {
        self.load_with_progress(context, desc, |_, _| {})
    }

    /// `progress` gets the bytes done and their total.
    pub fn load_with_progress(
        &self,
        context: &Context,
        desc: &LayerDesc,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Layer<'static>> {
        type Call<'a> = (&'a mut dyn FnMut(usize, usize), thread::Result<()>);
        unsafe extern "C" fn report(call: *mut c_void, done: i64, total: i64) {
            let (progress, outcome) = unsafe { &mut *call.cast::<Call>() };
            if outcome.is_ok() {
                *outcome = catch_unwind(AssertUnwindSafe(|| progress(done as usize, total as usize)));
            }
        }
        let mut call: Call = (&mut progress, Ok(()));
        let slot_experts = raw_counts(&desc.slot_experts);
        let raw = sys::shunt_layer_desc {
            slot_experts: null_if_empty(&slot_experts),
            num_slots: slot_experts.len().to_raw(),
            progress: Some(report),
            user_data: (&mut call as *mut Call).cast(),
            has_format: desc.format.is_some().into(),
            format: desc.format.unwrap_or_default() as i32,
            ..desc.raw()
        };
        let load = |layer| unsafe { sys::shunt_layer_load(context.as_raw(), self.handle.get(), &raw, layer) };
        let handle = Handle::new(sys::shunt_layer_destroy, load);
        call.1.unwrap_or_else(|panic| resume_unwind(panic));
        let handle = handle?;
        let model = MoeDesc { num_slots: slot_experts.len(), ..self.describe(desc.layer)? };
        let shape = LayerShape::of(&model, desc.rank, desc.num_ranks.max(1), context.place())?;
        Ok(Layer { handle, shape, _context: context.share() })
    }
}

/// What a plan and a layer's weights must agree on.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct LayerShape {
    hidden: usize,
    intermediate: usize,
    shared_intermediate: usize,
    num_experts: usize,
    slots: std::ops::Range<usize>,
    place: Place,
}

impl LayerShape {
    pub fn of(desc: &MoeDesc, rank: usize, num_ranks: usize, place: Place) -> Result<Self> {
        let own = PartitionDesc::of_units(slots(desc.num_slots, desc.num_experts), num_ranks).query_rank(rank)?;
        let &MoeDesc { hidden, intermediate, shared_intermediate, num_experts, .. } = desc;
        Ok(Self { hidden, intermediate, shared_intermediate, num_experts, slots: own.rank_start..own.rank_end, place })
    }
}

/// One rank's weights of one layer, in a context's memory.
#[derive(Debug)]
pub struct Layer<'c> {
    handle: Handle<sys::shunt_layer>,
    shape: LayerShape,
    _context: SharedContext<'c>,
}

impl Layer<'_> {
    pub(crate) fn weights_for(&self, plan: &LayerShape) -> Result<&sys::shunt_moe_weights> {
        require(self.shape == *plan, || format!("the layer has {:?}, but the plan needs {plan:?}", self.shape))?;
        let weights = filled(ptr::null(), |out| unsafe { sys::shunt_layer_get_weights(self.handle.get(), out) })?;
        Ok(unsafe { &*weights })
    }
}

/// Reads the values and the shape of one tensor of a safetensors file. `T` is its type, or `u8` for its bytes.
pub fn read_tensor<T: Element>(path: impl AsRef<Path>, name: &str) -> Result<(Vec<T>, Vec<usize>)> {
    let (path, c_name) = (c_string("path", path)?, c_string("name", name)?);
    let read = |tensor| unsafe { sys::shunt_tensor_read(path.as_ptr(), c_name.as_ptr(), tensor) };
    let tensor = Handle::new(sys::shunt_tensor_destroy, read)?;
    let view = filled(raw!(shunt_tensor_view), |view| unsafe { sys::shunt_tensor_get_view(tensor.get(), view) })?;
    let sys::shunt_tensor_view { data, shape, num_dims, dtype, .. } = view;
    let stored = Kind::from(DType::from_raw(dtype));
    require(T::KIND == stored || T::KIND == Kind::Byte, || format!("{name} holds {stored:?}, not {:?}", T::KIND))?;
    let shape: Vec<_> = (0..num_dims as usize).map(|dim| unsafe { *shape.add(dim) } as usize).collect();
    let mut values = vec![T::default(); shape.iter().product::<usize>() * stored.bits() / T::KIND.bits()];
    if !values.is_empty() {
        unsafe { values.as_mut_ptr().cast::<u8>().copy_from(data.cast(), size_of_val(&values[..])) };
    }
    Ok((values, shape))
}

/// Writes a file of one tensor. On failure, a file already at `path` stays as it was.
pub fn write_tensor<T: Element>(path: impl AsRef<Path>, name: &str, values: &[T], shape: &[usize]) -> Result<()> {
    let count = shape.iter().try_fold(1usize, |product, &extent| product.checked_mul(extent));
    require(count == Some(values.len()), || format!("{} values do not make the shape {shape:?}", values.len()))?;
    let (path, name, raw_shape) = (c_string("path", path)?, c_string("name", name)?, raw_counts(shape));
    let view = raw!(shunt_tensor_view {
        data: values.as_ptr().cast(),
        shape: raw_shape.as_ptr(),
        num_dims: shape.len().to_raw(),
        dtype: View::of_slice(values).dtype("values")? as i32
    });
    check(unsafe { sys::shunt_tensor_write(path.as_ptr(), name.as_ptr(), &view) })
}
