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
use crate::{sys, Context, DType, Element, Format, MoeDesc, MoeOptions, PartitionDesc, Result, View};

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

extras! {
    /// The settings that [`LayerDesc`] lacks, for [`Checkpoint::load_with_options`].
    LayerOptions {
        /// The format to convert the shared experts and the latent matrices to. `None` keeps the described one.
        shared_format: Option<Format>,
    }
}

/// The size that a C struct had in version 1.0, given the first field that came later.
macro_rules! size_before {
    ($raw:ident . $field:ident) => {
        ptr::addr_of!($raw.$field) as usize - ptr::addr_of!($raw) as usize
    };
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

    /// Describes a layer of the model, in one format. The caller then sets `max_tokens`.
    ///
    /// A model that needs [`MoeOptions`] is refused: see [`describe_with_options`](Self::describe_with_options).
    pub fn describe(&self, layer: usize) -> Result<MoeDesc> {
        // `MoeDesc` has the fields of version 1.0's struct. Given that size, the library refuses what does not fit.
        let mut raw = raw!(shunt_moe_desc);
        raw.struct_size = size_before!(raw.batch_invariant);
        Ok(MoeDesc::read(&self.fill_in(layer, raw)?))
    }

    /// Describes a layer of any model, for [`Moe::with_options`](crate::Moe::with_options).
    pub fn describe_with_options(&self, layer: usize) -> Result<(MoeDesc, MoeOptions)> {
        let raw = self.fill_in(layer, raw!(shunt_moe_desc))?;
        Ok((MoeDesc::read(&raw), MoeOptions::of(&raw)))
    }

    fn fill_in(&self, layer: usize, raw: sys::shunt_moe_desc) -> Result<sys::shunt_moe_desc> {
        filled(raw, |desc| unsafe { sys::shunt_checkpoint_describe(self.handle.get(), layer.to_raw(), desc) })
    }

    /// Reads only this rank's experts of the layer that [`describe`](Self::describe) gives.
    pub fn load(&self, context: &Context, desc: &LayerDesc) -> Result<Layer<'static>> {
        self.load_with_progress(context, desc, |_, _| {})
    }

    /// `progress` gets the bytes done and their total.
    pub fn load_with_progress(
        &self,
        context: &Context,
        desc: &LayerDesc,
        progress: impl FnMut(usize, usize),
    ) -> Result<Layer<'static>> {
        self.load_layer(context, desc, None, progress)
    }

    /// Reads the layer that [`describe_with_options`](Self::describe_with_options) gives, which may be of any model.
    pub fn load_with_options(
        &self,
        context: &Context,
        desc: &LayerDesc,
        options: &LayerOptions,
        progress: impl FnMut(usize, usize),
    ) -> Result<Layer<'static>> {
        self.load_layer(context, desc, Some(options), progress)
    }

    /// With no options, it loads as a program of version 1.0 does.
    fn load_layer(
        &self,
        context: &Context,
        desc: &LayerDesc,
        options: Option<&LayerOptions>,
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
        let shared_format = options.and_then(|options| options.shared_format);
        let mut raw = sys::shunt_layer_desc {
            slot_experts: null_if_empty(&slot_experts),
            num_slots: slot_experts.len().to_raw(),
            progress: Some(report),
            user_data: (&mut call as *mut Call).cast(),
            has_format: desc.format.is_some().into(),
            format: desc.format.unwrap_or_default() as i32,
            has_shared_format: shared_format.is_some().into(),
            shared_format: shared_format.unwrap_or_default() as i32,
            ..desc.raw()
        };
        if options.is_none() {
            raw.struct_size = size_before!(raw.has_shared_format);
        }
        let load = |layer| unsafe { sys::shunt_layer_load(context.as_raw(), self.handle.get(), &raw, layer) };
        let handle = Handle::new(sys::shunt_layer_destroy, load);
        call.1.unwrap_or_else(|panic| resume_unwind(panic));
        let handle = handle?;
        let (model, options) = self.describe_with_options(desc.layer)?;
        let model = MoeDesc { num_slots: slot_experts.len(), ..model };
        let shape = LayerShape::of(&model, &options, desc.rank, desc.num_ranks.max(1), context.place())?;
        Ok(Layer { handle, shape, top_k: model.top_k, _context: context.share() })
    }
}

/// What a plan and a layer's weights must agree on.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct LayerShape {
    hidden: usize,
    intermediate: usize,
    shared_intermediate: usize,
    latent: usize,
    num_experts: usize,
    num_identity_experts: usize,
    pub slots: std::ops::Range<usize>,
    place: Place,
}

impl LayerShape {
    pub fn of(desc: &MoeDesc, options: &MoeOptions, rank: usize, num_ranks: usize, place: Place) -> Result<Self> {
        let own = PartitionDesc::of_units(slots(desc.num_slots, desc.num_experts), num_ranks).query_rank(rank)?;
        let &MoeDesc { hidden, intermediate, shared_intermediate, num_experts, .. } = desc;
        let &MoeOptions { latent, num_identity_experts, .. } = options;
        let slots = own.rank_start..own.rank_end;
        Ok(Self { hidden, intermediate, shared_intermediate, latent, num_experts, num_identity_experts, slots, place })
    }
}

/// One rank's weights of one layer, in a context's memory.
#[derive(Debug)]
pub struct Layer<'c> {
    handle: Handle<sys::shunt_layer>,
    shape: LayerShape,
    top_k: usize,
    _context: SharedContext<'c>,
}

impl Layer<'_> {
    /// A plan may choose more or fewer experts than the model does, unless a table holds the choices.
    pub(crate) fn weights_for(&self, plan: &LayerShape, top_k: usize) -> Result<&sys::shunt_moe_weights> {
        require(self.shape == *plan, || format!("the layer has {:?}, but the plan needs {plan:?}", self.shape))?;
        let weights = filled(ptr::null(), |out| unsafe { sys::shunt_layer_get_weights(self.handle.get(), out) })?;
        let weights = unsafe { &*weights };
        let has_table = unsafe { weights.router.as_ref() }.map_or(false, |router| !router.id_table.is_null());
        require(!has_table || top_k == self.top_k, || {
            format!("the layer's table has {} ids for a token, but the plan's top_k is {top_k}", self.top_k)
        })?;
        Ok(weights)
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

/// Reads an I32, U32 or I64 tensor of exactly `count` elements, such as a batch's token ids.
pub fn read_ids(path: impl AsRef<Path>, name: &str, count: usize) -> Result<Vec<i32>> {
    let (path, name, mut ids) = (c_string("path", path)?, c_string("name", name)?, vec![0; count]);
    check(unsafe { sys::shunt_tensor_read_ids(path.as_ptr(), name.as_ptr(), ids.as_mut_ptr(), count.to_raw()) })?;
    Ok(ids)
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
