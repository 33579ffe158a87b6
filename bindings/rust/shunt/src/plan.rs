//! What all plans share.

use std::cell::Cell;
use std::ffi::c_void;

use crate::error::check;
use crate::native::Handle;
use crate::view::Place;
use crate::{sys, Buffer, Context, MeshDesc, PartitionDesc, Queue, Result, ViewMut};

record! {
    #[non_exhaustive]
    Sizes = shunt_sizes {
        /// That the caller lends to each execution.
        workspace_bytes: usize,
        /// That the plan allocates, for peers to touch.
        peer_bytes: usize,
    }
}

#[derive(Debug)]
pub(crate) struct PlanState {
    handle: Handle<sys::shunt_plan>,
    pub is_claimed: Cell<bool>,
}

impl PlanState {
    pub fn poll(&self) -> Result<()> {
        check(unsafe { sys::shunt_plan_poll(self.handle.get()) })
    }
}

/// A checked and configured operation, described by a `D`. Its executions must be in order, so a plan can move to
/// another thread, but not be shared with one:
///
/// ```compile_fail,E0277
/// fn share(_: &impl Sync) {}
/// fn refused(plan: shunt::Moe) { share(&plan) }
/// ```
#[derive(Debug)]
pub struct Plan<'c, D> {
    state: PlanState,
    context: &'c Context,
    pub(crate) desc: D,
    pub(crate) ranks: MeshDesc,
}

impl<'c, D: Clone> Plan<'c, D> {
    pub(crate) fn create(
        context: &'c Context,
        desc: &D,
        ranks: MeshDesc,
        create: impl FnOnce(*mut *mut sys::shunt_plan) -> i32,
    ) -> Result<Self> {
        let state = PlanState { handle: Handle::new(sys::shunt_plan_destroy, create)?, is_claimed: Cell::new(false) };
        Ok(Self { state, context, desc: desc.clone(), ranks })
    }

    pub fn desc(&self) -> &D {
        &self.desc
    }

    pub fn as_raw(&self) -> *mut sys::shunt_plan {
        self.state.handle.get()
    }

    pub fn sizes(&self) -> Result<Sizes> {
        Sizes::query(|sizes| unsafe { sys::shunt_plan_get_sizes(self.as_raw(), sizes) })
    }

    /// Allocates a workspace. Plans on one stream can share the largest of theirs.
    pub fn workspace(&self) -> Result<Buffer<'c, u8>> {
        self.context.zeros(self.sizes()?.workspace_bytes)
    }

    /// Returns, and forgets, the first fault that queued work has met. A scope does this as it ends.
    pub fn poll(&self) -> Result<()> {
        self.state.poll()
    }

    pub(crate) fn place(&self) -> Place {
        self.context.place()
    }

    pub(crate) fn stream<'s>(&'s self, queue: &Queue<'s, '_>) -> Result<*mut c_void> {
        queue.claim(self.context, &self.state)
    }

    /// Calls the `_execute` function of an operation that takes a workspace.
    ///
    /// # Safety
    /// `args` has been checked against the plan, and its memory is borrowed for `'s`.
    pub(crate) unsafe fn run<'s, Args>(
        &'s self,
        execute: unsafe extern "C" fn(*mut sys::shunt_plan, *const Args, *mut c_void, usize, *mut c_void) -> i32,
        queue: &Queue<'s, '_>,
        args: &Args,
        workspace: ViewMut<'s>,
    ) -> Result<()> {
        let (workspace, bytes) = self.place().bytes("workspace", workspace, 0)?;
        check(unsafe { execute(self.as_raw(), args, workspace, bytes, self.stream(queue)?) })
    }

    /// This rank's share of `units`, such as experts or tokens.
    pub(crate) fn share(&self, units: usize) -> Result<usize> {
        Ok(PartitionDesc::of_units(units, self.ranks.num_ranks).query_rank(self.ranks.rank)?.rank_units)
    }
}

/// Binds `$raw` to a description's C struct, and keeps what it points to alive for the rest of the block.
macro_rules! bind_desc {
    ($raw:ident = $desc:expr, $ranks:expr) => {
        let mut arena = $crate::native::Arena::default();
        let $raw = $crate::native::Describe::describe($desc, $ranks, &mut arena)?;
    };
}

/// The constructor of a plan that involves no other rank.
macro_rules! local_plan {
    ($desc:ident, $create:ident $(, $query_sizes:ident)?) => {
        pub fn new(context: &'c $crate::Context, desc: &$desc) -> Result<Self> {
            let ranks = $crate::MeshDesc::one_rank();
            $crate::plan::bind_desc!(raw = desc, &ranks);
            Self::create(context, desc, ranks, |plan| unsafe { sys::$create(context.as_raw(), &raw, plan) })
        }

        $(pub fn query_sizes(desc: &$desc) -> Result<$crate::Sizes> {
            $crate::plan::bind_desc!(raw = desc, &$crate::MeshDesc::one_rank());
            $crate::Sizes::query(|sizes| unsafe { sys::$query_sizes(&raw, sizes) })
        })?
    };
}

/// The constructor of a plan on a mesh.
macro_rules! mesh_plan {
    ($desc:ident, $create:ident, $query_sizes:ident) => {
        /// Collective. One rank needs no mesh.
        pub fn new(context: &'c $crate::Context, mesh: Option<&$crate::Mesh>, desc: &$desc) -> Result<Self> {
            let ranks = mesh.map_or_else(|| Ok($crate::MeshDesc::one_rank()), $crate::Mesh::desc)?;
            let _turn = mesh.map($crate::Mesh::take_turn);
            let mesh = mesh.map_or(std::ptr::null_mut(), $crate::Mesh::as_raw);
            $crate::plan::bind_desc!(raw = desc, &ranks);
            Self::create(context, desc, ranks, |plan| unsafe { sys::$create(context.as_raw(), mesh, &raw, plan) })
        }

        pub fn query_sizes(desc: &$desc, mesh: Option<&$crate::MeshDesc>) -> Result<$crate::Sizes> {
            let ranks = mesh.cloned().unwrap_or_else($crate::MeshDesc::one_rank);
            $crate::plan::bind_desc!(raw = desc, &ranks);
            $crate::Sizes::query(|sizes| unsafe { sys::$query_sizes(&raw, &ranks.raw(), sizes) })
        }
    };
}

pub(crate) use {bind_desc, local_plan, mesh_plan};
