//! Dispatch and combine, for engines that bring their own experts.

use crate::element::kind::Kind;
use crate::error::check;
use crate::native::Field;
use crate::plan::mesh_plan;
use crate::view::Place;
use crate::{sys, DType, Format, Phase, Plan, Queue, Result, RoleSplitDesc, Rows, Toggle, View, ViewMut};

record! {
    DispatchDesc = shunt_dispatch_desc {
        max_tokens: usize,
        hidden: usize,
        receive_capacity: usize,
        num_experts: usize,
        top_k: usize,
        num_slots: usize,
        max_replicas: usize,
        dtype: DType,
        format: Format,
        role_split: Toggle,
        block_size: usize,
        n_trips: usize,
    }
}
describe!(DispatchDesc = shunt_dispatch_desc);

/// The `i32` arrays that dispatch writes and combine reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ledger<'s> {
    /// `[local_slots + 1]`: where each slot's rows start.
    pub offsets: ViewMut<'s>,
    /// `[capacity, 3]` of rank, token and position among its `top_k`.
    pub origins: ViewMut<'s>,
    /// `[num_tokens, top_k]`, opaque.
    pub routes: ViewMut<'s>,
}

impl Ledger<'_> {
    fn pointers(&self, place: Place, slots: usize, capacity: usize, choices: [usize; 2]) -> Result<[*mut i32; 3]> {
        Ok([
            place.dense("offsets", self.offsets, Kind::I32, [1, slots + 1])?,
            place.dense("origins", self.origins, Kind::I32, [capacity, 3])?,
            place.dense("routes", self.routes, Kind::I32, choices)?,
        ])
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct DispatchArgs<'s> {
    pub num_tokens: usize,
    pub input: View<'s>,
    /// `[num_tokens, top_k]` of `i32`.
    pub ids: View<'s>,
    /// `[num_experts, max_replicas]` of `i32`.
    pub expert_map: View<'s>,
    /// `[num_experts]` of `i64`, to which this rank's choices are added.
    pub expert_load: ViewMut<'s>,
    /// `[capacity, hidden]`, sorted by local slot, then by origin.
    pub rows: Rows<'s, ViewMut<'s>>,
    pub ledger: Ledger<'s>,
}

fn capacity(asked: usize, most: usize) -> usize {
    if asked == 0 {
        most
    } else {
        asked.min(most)
    }
}

pub(crate) fn slots(num_slots: usize, num_experts: usize) -> usize {
    if num_slots == 0 {
        num_experts
    } else {
        num_slots
    }
}

pub type Dispatch<'c> = Plan<'c, DispatchDesc>;

impl Dispatch<'_> {
    mesh_plan!(DispatchDesc, shunt_dispatch_plan, shunt_dispatch_query_sizes);

    /// How many experts, or replicas of them, this rank holds.
    pub fn local_slots(&self) -> Result<usize> {
        self.share(slots(self.desc.num_slots, self.desc.num_experts))
    }

    /// The rows that this rank must be able to receive.
    pub fn capacity(&self) -> usize {
        capacity(self.desc.receive_capacity, self.ranks.num_ranks * self.desc.max_tokens * self.desc.top_k)
    }

    pub fn role_split(&self) -> Result<RoleSplitDesc> {
        RoleSplitDesc::query(|desc| unsafe { sys::shunt_plan_get_role_split(self.as_raw(), desc) })
    }

    /// Collective.
    pub fn execute<'s>(&'s self, queue: &Queue<'s, '_>, args: &DispatchArgs<'s>, workspace: ViewMut<'s>) -> Result<()> {
        unsafe { self.execute_phase(queue, Phase::Both, args, workspace) }
    }

    /// Collective. One half, so that other work can be queued in between.
    ///
    /// # Safety
    /// `Receive` has the arguments and workspace of the `Send` before it, and nothing has written them since.
    pub unsafe fn execute_phase<'s>(
        &'s self,
        queue: &Queue<'s, '_>,
        phase: Phase,
        args: &DispatchArgs<'s>,
        workspace: ViewMut<'s>,
    ) -> Result<()> {
        let (desc, place, choices) = (&self.desc, self.place(), [args.num_tokens, self.desc.top_k]);
        let input = place.matrix("input", args.input, desc.dtype, [args.num_tokens, desc.hidden])?;
        let rows = args.rows.view().raw(place, desc.format, [self.capacity(), desc.hidden])?;
        let [offsets, origins, routes] = args.ledger.pointers(place, self.local_slots()?, self.capacity(), choices)?;
        let raw = raw!(shunt_dispatch_args {
            num_tokens: args.num_tokens.to_raw(),
            input: input.pointer,
            input_stride: input.row_stride,
            ids: place.dense("ids", args.ids, Kind::I32, choices)?,
            expert_map: place.dense("expert_map", args.expert_map, Kind::I32, [desc.num_experts, desc.max_replicas])?,
            expert_load: place.dense("expert_load", args.expert_load, Kind::I64, [desc.num_experts, 1])?,
            rows: &rows,
            offsets,
            origins,
            routes,
            phase: phase as i32
        });
        unsafe { self.run(sys::shunt_dispatch_execute, queue, &raw, workspace) }
    }
}

record! {
    /// Its sizes are those of the dispatch that it answers.
    CombineDesc = shunt_combine_desc {
        max_tokens: usize,
        hidden: usize,
        receive_capacity: usize,
        num_slots: usize,
        top_k: usize,
        row_dtype: DType,
        dtype: DType,
    }
}
describe!(CombineDesc = shunt_combine_desc);

#[derive(Clone, Copy, Debug, Default)]
pub struct CombineArgs<'s> {
    pub num_tokens: usize,
    /// The experts' results, in dispatch's order.
    pub rows: View<'s>,
    pub ledger: Ledger<'s>,
    /// `[num_tokens, top_k]` of `f32`.
    pub weights: View<'s>,
    pub output: ViewMut<'s>,
    pub phase: Phase,
}

pub type Combine<'c> = Plan<'c, CombineDesc>;

impl Combine<'_> {
    mesh_plan!(CombineDesc, shunt_combine_plan, shunt_combine_query_sizes);

    /// Collective.
    pub fn execute<'s>(&'s self, queue: &Queue<'s, '_>, args: &CombineArgs<'s>) -> Result<()> {
        let (desc, place, choices) = (&self.desc, self.place(), [args.num_tokens, self.desc.top_k]);
        let capacity = capacity(desc.receive_capacity, self.ranks.num_ranks * desc.max_tokens * desc.top_k);
        let rows = place.matrix("rows", args.rows, desc.row_dtype, [capacity, desc.hidden])?;
        let output = place.matrix("output", args.output, desc.dtype, [args.num_tokens, desc.hidden])?;
        let [offsets, origins, routes] = args.ledger.pointers(place, self.share(desc.num_slots)?, capacity, choices)?;
        let raw = raw!(shunt_combine_args {
            num_tokens: args.num_tokens.to_raw(),
            rows: rows.pointer,
            row_stride: rows.row_stride,
            offsets,
            origins,
            routes,
            weights: place.dense("weights", args.weights, Kind::F32, choices)?,
            output: output.pointer,
            output_stride: output.row_stride,
            phase: args.phase as i32
        });
        check(unsafe { sys::shunt_combine_execute(self.as_raw(), &raw, self.stream(queue)?) })
    }
}
