//! The kernels' own index arithmetic, readable with no GPU.

use crate::native::{filled, null_if_empty, raw_counts, Field, Handle};
use crate::{sys, DType, Result};

record! {
    /// Divides `axis_size` units among the ranks. With `unit_numel` 0 it is flat.
    ///
    /// ```
    /// let experts = shunt::PartitionDesc::of_units(10, 4).query_rank(2)?;
    /// assert_eq!((experts.rank_unit_start, experts.rank_units), (6, 2));
    /// # Ok::<(), shunt::Error>(())
    /// ```
    PartitionDesc = shunt_partition_desc {
        axis_size: usize,
        unit_numel: usize,
        threads_per_gpu: usize,
        num_ranks: usize,
        dtype: DType,
    }
}

record! {
    #[non_exhaustive]
    PartitionInfo = shunt_partition_info {
        axis_size: usize,
        unit_numel: usize,
        axis_part: usize,
        axis_remainder: usize,
        stride: usize,
        tail: usize,
        rank_unit_start: usize,
        rank_units: usize,
        rank_num_elements: usize,
        rank_part: usize,
        rank_start: usize,
        rank_end: usize,
        thr_local_start: usize,
    }
}

impl PartitionDesc {
    /// The partition that places experts, or tokens, on ranks.
    pub fn of_units(units: usize, num_ranks: usize) -> Self {
        Self { axis_size: units, unit_numel: 1, num_ranks, ..Self::default() }
    }

    pub fn query_rank(&self, rank: usize) -> Result<PartitionInfo> {
        self.query_thread(rank, 0)
    }

    pub fn query_thread(&self, rank: usize, thread: usize) -> Result<PartitionInfo> {
        let (rank, thread) = (rank.to_raw(), thread.to_raw());
        PartitionInfo::query(|info| unsafe { sys::shunt_partition_query(&self.raw(), rank, thread, info) })
    }
}

record! {
    /// Divides a dispatch block into copy warps and publisher warps.
    RoleSplitDesc = shunt_role_split_desc {
        hidden: usize,
        block_size: usize,
        n_trips: usize,
        flag: bool,
    }
}

record! {
    #[non_exhaustive]
    RoleSplitInfo = shunt_role_split_info {
        enabled: bool,
        n_warps: i32,
        n_publisher_warps: i32,
        n_copy_warps: i32,
        n_copy_threads: i32,
        n_items: i32,
        n_trips: i32,
        is_copy_role: bool,
        copy_role_index: i32,
        is_publisher_role: bool,
        publisher_role_index: i32,
    }
}

impl RoleSplitDesc {
    pub fn query_thread(&self, thread: usize) -> Result<RoleSplitInfo> {
        RoleSplitInfo::query(|info| unsafe { sys::shunt_role_split_query(&self.raw(), thread.to_raw(), info) })
    }
}

record! {
    /// Walks the tiles of a grouped GEMM.
    SchedulerDesc = shunt_scheduler_desc {
        max_groups: usize,
        tile_m: usize,
        tile_n: usize,
        tile_k: usize,
        cta_group: usize,
        num_stages: usize,
        grid: usize,
        band: usize,
    } and {
        /// The M, N, K and L of each group.
        problems: Vec<[usize; 4]>,
    }
}

record! {
    #[non_exhaustive]
    WorkItem = shunt_work_item {
        group: usize,
        m: usize,
        n: usize,
        l: usize,
        k_tile_count: usize,
        group_changed: bool,
    }
}

impl SchedulerDesc {
    pub fn count_tiles(&self) -> Result<usize> {
        let count = |tiles| self.with_raw(|desc| unsafe { sys::shunt_scheduler_count_tiles(desc, tiles) });
        filled(0i64, count).map(Field::from_raw)
    }

    /// The work of one block, in order.
    pub fn walk(&self, block: usize) -> Result<impl Iterator<Item = WorkItem>> {
        let create = |out| self.with_raw(|desc| unsafe { sys::shunt_scheduler_create(desc, block.to_raw(), out) });
        let scheduler = Handle::new(sys::shunt_scheduler_destroy, create)?;
        Ok(std::iter::from_fn(move || {
            let item =
                filled(raw!(shunt_work_item), |item| unsafe { sys::shunt_scheduler_next(scheduler.get(), item) });
            item.ok().filter(|sys::shunt_work_item { valid, .. }| *valid != 0).as_ref().map(WorkItem::read)
        }))
    }

    fn with_raw(&self, call: impl FnOnce(&sys::shunt_scheduler_desc) -> i32) -> i32 {
        let (problems, num_groups) = (raw_counts(&self.problems.concat()), self.problems.len().to_raw());
        call(&sys::shunt_scheduler_desc { problems: null_if_empty(&problems), num_groups, ..self.raw() })
    }
}

record! {
    /// How the GEMM's epilogue stages a tile for TMA.
    #[non_exhaustive]
    EpilogueInfo = shunt_epilogue_info {
        tma_bm: usize,
        stage_n: usize,
        swizzle: usize,
        num_buffers: usize,
    }
}

impl EpilogueInfo {
    pub fn of(c_dtype: DType) -> Result<Self> {
        Self::query(|info| unsafe { sys::shunt_epilogue_query(c_dtype as i32, info) })
    }
}
