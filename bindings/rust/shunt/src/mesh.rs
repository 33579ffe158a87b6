use std::ffi::c_void;
use std::mem::size_of;
use std::panic::{catch_unwind, resume_unwind, AssertUnwindSafe};
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{slice, thread};

use crate::context::SharedContext;
use crate::error::{check, require};
use crate::native::{filled, owned_string, Field, Handle};
use crate::{sys, Buffer, ClusterAxis, Context, Element, Result, Transport};

pub const TICKET_BYTES: usize = sys::SHUNT_TICKET_BYTES as usize;

record! {
    MeshDesc = shunt_mesh_desc {
        rank: usize,
        num_ranks: usize,
        columns: usize,
        transport: Transport,
        timeout_ms: usize,
    }
}

impl MeshDesc {
    /// This rank's place in its group, and the group's size.
    pub fn group(&self, axis: ClusterAxis) -> (usize, usize) {
        let columns = if self.columns == 0 { self.num_ranks.max(1) } else { self.columns };
        match axis {
            ClusterAxis::None => (self.rank, self.num_ranks),
            ClusterAxis::Axis0 => (self.rank / columns, self.num_ranks / columns),
            ClusterAxis::Axis1 => (self.rank % columns, columns),
        }
    }

    pub(crate) fn one_rank() -> Self {
        Self { num_ranks: 1, ..Self::default() }
    }
}

record! {
    /// A mesh's settings that came after version 1.0, for [`Mesh::with_options`].
    #[non_exhaustive]
    MeshOptions = shunt_mesh_desc {
        /// Across hosts, a layer keeps its `peer_bytes` near this by taking a large batch in rounds. 0 is 2 GiB.
        exchange_bytes: usize,
        /// The ranks of this rank's host. With 0, connecting finds out.
        ranks_per_host: usize,
    }
}

record! {
    /// How this rank reaches another.
    #[non_exhaustive]
    PeerInfo = shunt_peer_info {
        /// The transport in use, which is never `Auto`.
        transport: Transport,
        /// The number of that rank's host.
        host: usize,
        /// The data sent over NCCL by all the calls queued so far. A captured call counts once.
        nccl_bytes_sent: usize,
        /// The data passed on to a rank of this host, or collected from it, by operations that span hosts.
        relayed_bytes: usize,
    } and {
        /// Why `Transport::Auto` took NCCL. It is empty otherwise.
        fallback_reason: String,
    }
}

/// One rank's end of a group. Create the mesh, then its plans and buffers, then connect, then execute.
#[derive(Debug)]
pub struct Mesh<'c> {
    handle: Handle<sys::shunt_mesh>,
    context: SharedContext<'c>,
    turn: Mutex<()>,
}

impl<'c> Mesh<'c> {
    pub fn new(context: &Context, desc: &MeshDesc) -> Result<Self> {
        Self::with_options(context, desc, &MeshOptions::default())
    }

    pub fn with_options(context: &Context, desc: &MeshDesc, options: &MeshOptions) -> Result<Self> {
        let create = |mesh| unsafe { sys::shunt_mesh_create(context.as_raw(), &options.over(desc.raw()), mesh) };
        Ok(Self {
            handle: Handle::new(sys::shunt_mesh_destroy, create)?,
            context: context.share(),
            turn: Mutex::new(()),
        })
    }

    /// One thread plans and connects at a time, while any may poll or abort.
    pub(crate) fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn as_raw(&self) -> *mut sys::shunt_mesh {
        self.handle.get()
    }

    /// The settings in force. `transport` is the one chosen, once the ranks have connected.
    pub fn desc(&self) -> Result<MeshDesc> {
        MeshDesc::query(|desc| unsafe { sys::shunt_mesh_get_desc(self.as_raw(), desc) })
    }

    /// The options in force. `ranks_per_host` is what the ranks found, once they have connected.
    pub fn options(&self) -> Result<MeshOptions> {
        MeshOptions::query(|desc| unsafe { sys::shunt_mesh_get_desc(self.as_raw(), desc) })
    }

    /// How this rank reaches `rank`, once the ranks have connected.
    pub fn peer(&self, rank: usize) -> Result<PeerInfo> {
        let get_peer = |info| unsafe { sys::shunt_mesh_get_peer(self.as_raw(), rank.to_raw(), info) };
        let info = filled(raw!(shunt_peer_info), get_peer)?;
        let sys::shunt_peer_info { fallback_reason, .. } = info;
        Ok(PeerInfo { fallback_reason: unsafe { owned_string(fallback_reason) }, ..PeerInfo::read(&info) })
    }

    /// Collective. Allocates a peer-visible buffer, on which collectives skip their staging copy.
    pub fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<'c, T>> {
        let _turn = self.take_turn();
        let bytes = len.saturating_mul(size_of::<T>());
        let create = |buffer| unsafe { sys::shunt_buffer_create(self.as_raw(), bytes, buffer) };
        let handle = Handle::new(sys::shunt_buffer_destroy, create)?;
        let pointer = filled(null_mut(), |pointer| unsafe { sys::shunt_buffer_get_pointer(handle.get(), pointer) })?;
        Buffer::cleared(&self.context, pointer, len, Some(handle))
    }

    /// This rank's ticket, for every rank's [`connect`](Self::connect).
    pub fn export(&self) -> Result<Vec<u8>> {
        let _turn = self.take_turn();
        let mut ticket = vec![0u8; TICKET_BYTES];
        check(unsafe { sys::shunt_mesh_export(self.as_raw(), ticket.as_mut_ptr().cast()) })?;
        Ok(ticket)
    }

    /// Collective. Takes all ranks' tickets, joined in rank order.
    ///
    /// # Safety
    /// Tickets name memory that this rank will write, so they must be what the ranks exported.
    pub unsafe fn connect(&self, tickets: &[u8]) -> Result<()> {
        let _turn = self.take_turn();
        check(unsafe { sys::shunt_mesh_connect(self.as_raw(), tickets.as_ptr().cast(), tickets.len()) })
    }

    /// Connects all the ranks of one process.
    pub fn connect_local<'m>(meshes: impl IntoIterator<Item = &'m Self>) -> Result<()>
    where
        Self: 'm,
    {
        let meshes: Vec<_> = meshes.into_iter().collect();
        let in_order = meshes.iter().enumerate().all(|(at, mesh)| mesh.desc().map_or(false, |desc| desc.rank == at));
        require(in_order, || "the meshes must be in rank order".into())?; // This also keeps a mesh from being locked twice.
        let _turns: Vec<_> = meshes.iter().map(|mesh| mesh.take_turn()).collect();
        let handles: Vec<_> = meshes.iter().map(|mesh| mesh.as_raw()).collect();
        check(unsafe { sys::shunt_mesh_connect_local(handles.as_ptr(), handles.len().to_raw()) })
    }

    /// Collective. `all_gather` takes this rank's bytes, fills in every rank's, and returns whether it could.
    ///
    /// # Safety
    /// As for [`connect`](Self::connect): it must deliver the bytes unchanged.
    pub unsafe fn connect_with(&self, mut all_gather: impl FnMut(&[u8], &mut [u8]) -> bool) -> Result<()> {
        struct Call<'a> {
            all_gather: &'a mut dyn FnMut(&[u8], &mut [u8]) -> bool,
            num_ranks: usize,
            outcome: thread::Result<bool>,
        }
        unsafe extern "C" fn gather(call: *mut c_void, mine: *const c_void, all: *mut c_void, bytes: usize) -> i32 {
            let call = unsafe { &mut *call.cast::<Call>() };
            let mine = unsafe { slice::from_raw_parts(mine.cast(), bytes) }.to_vec();
            let mut gathered = vec![0; bytes * call.num_ranks];
            if call.outcome.is_ok() {
                call.outcome = catch_unwind(AssertUnwindSafe(|| (call.all_gather)(&mine, &mut gathered)));
            }
            unsafe { all.cast::<u8>().copy_from(gathered.as_ptr(), gathered.len()) };
            i32::from(!matches!(call.outcome, Ok(true)))
        }
        let _turn = self.take_turn();
        let mut call = Call { all_gather: &mut all_gather, num_ranks: self.desc()?.num_ranks, outcome: Ok(true) };
        let status =
            unsafe { sys::shunt_mesh_connect_with(self.as_raw(), Some(gather), (&mut call as *mut Call).cast()) };
        call.outcome.unwrap_or_else(|panic| resume_unwind(panic));
        check(status)
    }

    /// Collective. Connects through a private child of the caller's communicator.
    ///
    /// # Safety
    /// `comm` is a live `ncclComm_t` whose ranks are the mesh's. After a time-out or an abort NCCL may still be splitting
    /// it: abort it if it is non-blocking, and otherwise neither use nor destroy it.
    pub unsafe fn connect_nccl(&self, comm: *mut c_void) -> Result<()> {
        let _turn = self.take_turn();
        check(unsafe { sys::shunt_mesh_connect_nccl(self.as_raw(), comm) })
    }

    /// Fails with the reason, once a time-out or an abort has finished the mesh.
    pub fn poll(&self) -> Result<()> {
        check(unsafe { sys::shunt_mesh_poll(self.as_raw()) })
    }

    /// Ends this rank's waits and finishes the mesh. Any thread may call it.
    pub fn abort(&self) -> Result<()> {
        check(unsafe { sys::shunt_mesh_abort(self.as_raw()) })
    }
}
