//! What all plans share.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use crate::context::SharedContext;
use crate::error::{check, require};
use crate::native::{Arena, Describe, Field, Handle};
use crate::view::Place;
use crate::{sys, Buffer, Context, Mesh, MeshDesc, MeshOptions, MoeOptions, PartitionDesc, Queue, Result, ViewMut};

record! {
    #[non_exhaustive]
    Sizes = shunt_sizes {
        /// The memory that the caller lends to each execution.
        workspace_bytes: usize,
        /// The memory that the plan allocates, which peers read and write.
        peer_bytes: usize,
    }
}

impl Sizes {
    /// Calls the `_query_sizes` function of an operation that takes a mesh.
    pub(crate) fn on_mesh<S: Describe>(
        settings: &S,
        mesh: Option<&MeshDesc>,
        hosts: &MeshOptions,
        query: unsafe extern "C" fn(*const S::Raw, *const sys::shunt_mesh_desc, *mut sys::shunt_sizes) -> i32,
    ) -> Result<Self> {
        let (ranks, mut arena) = (mesh.cloned().unwrap_or_else(MeshDesc::one_rank), Arena::default());
        let raw = settings.describe(&ranks, &mut arena)?;
        Self::query(|sizes| unsafe { query(&raw, &hosts.over(ranks.raw()), sizes) })
    }
}

/// The `_plan` function of an operation that takes a mesh.
type CreateOnMesh<Raw> =
    unsafe extern "C" fn(*mut sys::shunt_context, *mut sys::shunt_mesh, *const Raw, *mut *mut sys::shunt_plan) -> i32;

#[derive(Debug)]
pub(crate) struct PlanState {
    handle: Handle<sys::shunt_plan>,
    /// The thread whose scope is using the plan.
    user: Mutex<Option<ThreadId>>,
    released: Condvar,
}

impl PlanState {
    /// Reserves the plan for one scope of this thread, until `release`.
    pub fn claim(&self) -> Result<()> {
        let mut user = self.wait_for_other_threads();
        require(user.is_none(), || "the plan is in use in another stream's scope".into())?;
        *user = Some(thread::current().id());
        Ok(())
    }

    pub fn release(&self) {
        *self.user.lock().unwrap_or_else(PoisonError::into_inner) = None;
        self.released.notify_all();
    }

    /// A poll forgets the fault that it returns, so it must not take the fault of another thread's scope.
    pub fn poll(&self) -> Result<()> {
        let _user = self.wait_for_other_threads();
        check(unsafe { sys::shunt_plan_poll(self.handle.get()) })
    }

    fn wait_for_other_threads(&self) -> MutexGuard<'_, Option<ThreadId>> {
        let is_another = |user: &mut Option<ThreadId>| matches!(*user, Some(id) if id != thread::current().id());
        let user = self.user.lock().unwrap_or_else(PoisonError::into_inner);
        self.released.wait_while(user, is_another).unwrap_or_else(PoisonError::into_inner)
    }
}

/// A checked and configured operation, described by a `D`.
///
/// Threads can share a plan. Its executions must be in order, so a scope that executes it holds it, like a lock, until
/// the scope ends, and other threads wait. Threads that share several plans must therefore take them in the same order.
#[derive(Debug)]
pub struct Plan<'c, D> {
    state: PlanState,
    context: SharedContext<'c>,
    pub(crate) desc: D,
    pub(crate) ranks: MeshDesc,
    /// Only the layer's plan needs its options to check an execution.
    pub(crate) layer_options: MoeOptions,
}

impl<'c, D: Clone> Plan<'c, D> {
    pub(crate) fn create(
        context: &Context,
        desc: &D,
        ranks: MeshDesc,
        create: impl FnOnce(*mut *mut sys::shunt_plan) -> i32,
    ) -> Result<Self> {
        let state = PlanState {
            handle: Handle::new(sys::shunt_plan_destroy, create)?,
            user: Mutex::new(None),
            released: Condvar::new(),
        };
        Ok(Self { state, context: context.share(), desc: desc.clone(), ranks, layer_options: MoeOptions::default() })
    }

    /// `settings` is `desc`, or `desc` together with options.
    pub(crate) fn create_on_mesh<S: Describe>(
        context: &Context,
        mesh: Option<&Mesh>,
        desc: &D,
        settings: &S,
        create: CreateOnMesh<S::Raw>,
    ) -> Result<Self> {
        let (ranks, mut arena) = (mesh.map_or_else(|| Ok(MeshDesc::one_rank()), Mesh::desc)?, Arena::default());
        let raw = settings.describe(&ranks, &mut arena)?;
        let _turn = mesh.map(Mesh::take_turn);
        let mesh = mesh.map_or(null_mut(), Mesh::as_raw);
        Self::create(context, desc, ranks, |plan| unsafe { create(context.as_raw(), mesh, &raw, plan) })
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

    /// Promises that no rank has more than `tokens` in the coming calls of a `Moe`, `Dispatch` or `Combine`; 0 lifts the
    /// promise. Between hosts the messages shrink to match. Every rank gives the same number, between the same two calls.
    pub fn limit_tokens<'s>(&'s self, queue: &Queue<'s, '_>, tokens: usize) -> Result<()> {
        self.stream(queue)?;
        check(unsafe { sys::shunt_plan_limit_tokens(self.as_raw(), tokens.to_raw()) })
    }

    /// While it is enabled, a call that spans hosts first exchanges its counts, and then sends only the tokens that each
    /// host serves. It synchronises the stream, and so cannot be captured. Every rank sets it alike.
    pub fn send_exact_sizes<'s>(&'s self, queue: &Queue<'s, '_>, enabled: bool) -> Result<()> {
        self.stream(queue)?;
        check(unsafe { sys::shunt_plan_send_exact_sizes(self.as_raw(), enabled.into()) })
    }

    pub(crate) fn place(&self) -> Place {
        self.context.place()
    }

    pub(crate) fn stream<'s>(&'s self, queue: &Queue<'s, '_>) -> Result<*mut c_void> {
        queue.claim(&self.context, &self.state)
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

/// The constructor of a plan that involves no other rank.
macro_rules! local_plan {
    ($desc:ident, $create:ident $(, $query_sizes:ident)?) => {
        pub fn new(context: &$crate::Context, desc: &$desc) -> Result<Self> {
            let ranks = $crate::MeshDesc::one_rank();
            let mut arena = $crate::native::Arena::default();
            let raw = $crate::native::Describe::describe(desc, &ranks, &mut arena)?;
            Self::create(context, desc, ranks, |plan| unsafe { sys::$create(context.as_raw(), &raw, plan) })
        }

        $(pub fn query_sizes(desc: &$desc) -> Result<$crate::Sizes> {
            let mut arena = $crate::native::Arena::default();
            let raw = $crate::native::Describe::describe(desc, &$crate::MeshDesc::one_rank(), &mut arena)?;
            $crate::Sizes::query(|sizes| unsafe { sys::$query_sizes(&raw, sizes) })
        })?
    };
}

/// The constructor of a plan on a mesh.
macro_rules! mesh_plan {
    ($desc:ident, $create:ident, $query_sizes:ident) => {
        /// Collective. One rank needs no mesh.
        pub fn new(context: &$crate::Context, mesh: Option<&$crate::Mesh>, desc: &$desc) -> Result<Self> {
            Self::create_on_mesh(context, mesh, desc, desc, sys::$create)
        }

        pub fn query_sizes(desc: &$desc, mesh: Option<&$crate::MeshDesc>) -> Result<$crate::Sizes> {
            $crate::Sizes::on_mesh(desc, mesh, &Default::default(), sys::$query_sizes)
        }

        /// Like [`query_sizes`](Self::query_sizes), for a mesh that has options.
        pub fn query_sizes_on_hosts(
            desc: &$desc,
            mesh: &$crate::MeshDesc,
            hosts: &$crate::MeshOptions,
        ) -> Result<$crate::Sizes> {
            $crate::Sizes::on_mesh(desc, Some(mesh), hosts, sys::$query_sizes)
        }
    };
}

pub(crate) use {local_plan, mesh_plan};
