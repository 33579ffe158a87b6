//! Reduce-scatter, all-reduce, all-gather and the fused GEMM + reduce-scatter.

use crate::error::{check, require};
use crate::native::{raw_counts, Arena, Describe, Field};
use crate::plan::mesh_plan;
use crate::{sys, ClusterAxis, DType, Format, Memory, Topology};
use crate::{GemmConfig, MeshDesc, PartitionDesc, Plan, Queue, Result, Rows, View, ViewMut, Weights};

fn elements(shape: &[usize]) -> usize {
    shape.iter().fold(1, |product, &extent| product.saturating_mul(extent))
}

/// The plan has checked that `dim` is in range.
fn axis(dim: i32, shape: &[usize]) -> usize {
    dim.rem_euclid(shape.len() as i32) as usize
}

fn with_extent(shape: &[usize], dim: i32, extent: usize) -> Vec<usize> {
    let mut shape = shape.to_vec();
    let axis = axis(dim, &shape);
    shape[axis] = extent;
    shape
}

fn check_len(name: &str, values: &[usize], len: usize) -> Result<()> {
    require(values.len() == len, || format!("{name} has {} entries; it must have {len}", values.len()))
}

record! {
    ReduceScatterDesc = shunt_reduce_scatter_desc {
        granularity: usize,
        dtype: DType,
        cluster_axis: ClusterAxis,
    } and {
        /// The largest shape that each rank's input may have.
        shape: Vec<usize>,
        /// The dimension to split; -1 is the last. `None` partitions the tensor flat.
        dim: Option<i32>,
    }
}

impl Describe for ReduceScatterDesc {
    type Raw = sys::shunt_reduce_scatter_desc;
    fn describe(&self, _: &MeshDesc, arena: &mut Arena) -> Result<Self::Raw> {
        Ok(sys::shunt_reduce_scatter_desc {
            shape: arena.keep(raw_counts(&self.shape)),
            num_dims: self.shape.len().to_raw(),
            has_dim: self.dim.is_some().into(),
            dim: self.dim.unwrap_or(0),
            ..self.raw()
        })
    }
}

/// Sums the group's tensors in F32, in rank order, and leaves each rank its part.
pub type ReduceScatter<'c> = Plan<'c, ReduceScatterDesc>;

impl ReduceScatter<'_> {
    mesh_plan!(ReduceScatterDesc, shunt_reduce_scatter_plan, shunt_reduce_scatter_query_sizes);

    /// This rank's part of an input of `shape`.
    pub fn output_shape(&self, shape: &[usize]) -> Result<Vec<usize>> {
        let (desc, (own, num_ranks)) = (&self.desc, self.ranks.group(self.desc.cluster_axis));
        check_len("shape", shape, desc.shape.len())?;
        if let Some(dim) = desc.dim {
            let unit = desc.granularity.max(1);
            let part = PartitionDesc::of_units(shape[axis(dim, shape)] / unit, num_ranks).query_rank(own)?;
            return Ok(with_extent(shape, dim, part.rank_units * unit));
        }
        let flat = PartitionDesc { axis_size: elements(shape), num_ranks, dtype: desc.dtype, ..Default::default() };
        Ok(vec![flat.query_rank(own)?.rank_num_elements])
    }

    /// Collective. `shape` is this call's: the same on all ranks, and no larger than planned. The output may be this
    /// rank's part of the input.
    pub fn execute<'s>(
        &'s self,
        queue: &Queue<'s, '_>,
        shape: &[usize],
        input: View<'s>,
        output: ViewMut<'s>,
    ) -> Result<()> {
        let (dtype, place, raw_shape) = (self.desc.dtype, self.place(), raw_counts(shape));
        let raw = raw!(shunt_reduce_scatter_args {
            input: place.dense("input", input, dtype, [1, elements(shape)])?,
            output: place.dense("output", output, dtype, [1, elements(&self.output_shape(shape)?)])?,
            shape: raw_shape.as_ptr()
        });
        check(unsafe { sys::shunt_reduce_scatter_execute(self.as_raw(), &raw, self.stream(queue)?) })
    }
}

record! {
    AllReduceDesc = shunt_all_reduce_desc {
        max_elements: usize,
        dtype: DType,
        cluster_axis: ClusterAxis,
    }
}
describe!(AllReduceDesc = shunt_all_reduce_desc);

/// Sums the group's tensors in F32, in rank order, and gives every rank the same bits.
pub type AllReduce<'c> = Plan<'c, AllReduceDesc>;

impl AllReduce<'_> {
    mesh_plan!(AllReduceDesc, shunt_all_reduce_plan, shunt_all_reduce_query_sizes);

    /// Collective. `num_elements` is the same in the whole group. The input may be `output.view()`.
    pub fn execute<'s>(
        &'s self,
        queue: &Queue<'s, '_>,
        num_elements: usize,
        input: View<'s>,
        output: ViewMut<'s>,
    ) -> Result<()> {
        let (dtype, place) = (self.desc.dtype, self.place());
        let raw = raw!(shunt_all_reduce_args {
            num_elements: num_elements.to_raw(),
            input: place.dense("input", input, dtype, [1, num_elements])?,
            output: place.dense("output", output, dtype, [1, num_elements])?
        });
        check(unsafe { sys::shunt_all_reduce_execute(self.as_raw(), &raw, self.stream(queue)?) })
    }
}

record! {
    /// Where an all-gather's output lies.
    MemoryConfig = shunt_memory_config {
        memory: Memory,
    } and {
        /// The output's stride in each dimension, in elements. Leave it empty for a dense output.
        strides: Vec<usize>,
    }
}

record! {
    AllGatherDesc = shunt_all_gather_desc {
        /// The dimension to concatenate along; -1 is the last.
        dim: i32,
        element_bytes: usize,
        cluster_axis: ClusterAxis,
        topology: Topology,
        num_links: usize,
        num_workers: usize,
        num_buffers_per_channel: usize,
    } and {
        /// The shape of this rank's input.
        shape: Vec<usize>,
        /// Each rank's extent along `dim`; empty if all are equal.
        shard_lengths: Vec<usize>,
        memory_config: MemoryConfig,
    }
}

impl Describe for AllGatherDesc {
    type Raw = sys::shunt_all_gather_desc;
    fn describe(&self, ranks: &MeshDesc, arena: &mut Arena) -> Result<Self::Raw> {
        let mut optional = |name, values: &[usize], len| {
            check_len(name, values, if values.is_empty() { 0 } else { len }).map(|()| arena.keep(raw_counts(values)))
        };
        let shard_lengths = optional("shard_lengths", &self.shard_lengths, ranks.group(self.cluster_axis).1)?;
        let strides = optional("memory_config.strides", &self.memory_config.strides, self.shape.len())?;
        require(!self.memory_config.strides.contains(&0), || "memory_config.strides must all be above 0".into())?;
        Ok(sys::shunt_all_gather_desc {
            shape: arena.keep(raw_counts(&self.shape)),
            num_dims: self.shape.len().to_raw(),
            shard_lengths,
            memory_config: arena.keep(vec![sys::shunt_memory_config { strides, ..self.memory_config.raw() }]),
            ..self.raw()
        })
    }
}

record! {
    #[non_exhaustive]
    AllGatherSchedule = shunt_all_gather_schedule {
        buffer_bytes: usize,
        bytes_per_link: usize,
        topology: Topology,
        num_links: usize,
        num_workers: usize,
        num_buffers_per_channel: usize,
        num_steps: usize,
        num_peers: usize,
    }
}

/// Concatenates the group's tensors along `dim`, in rank order, bit for bit.
pub type AllGather<'c> = Plan<'c, AllGatherDesc>;

impl AllGather<'_> {
    mesh_plan!(AllGatherDesc, shunt_all_gather_plan, shunt_all_gather_query_sizes);

    pub fn schedule(&self) -> Result<AllGatherSchedule> {
        AllGatherSchedule::query(|schedule| unsafe { sys::shunt_all_gather_get_schedule(self.as_raw(), schedule) })
    }

    /// Collective. The input may be this rank's part of the output.
    pub fn execute<'s>(&'s self, queue: &Queue<'s, '_>, input: View<'s>, output: ViewMut<'s>) -> Result<()> {
        let desc = &self.desc;
        let equal = vec![desc.shape[axis(desc.dim, &desc.shape)]; self.ranks.group(desc.cluster_axis).1];
        let planned = if desc.shard_lengths.is_empty() { &equal } else { &desc.shard_lengths };
        self.execute_shards(queue, planned, input, output)
    }

    /// Collective. `shard_lengths` are this call's: the same in the whole group, and none larger than planned.
    pub fn execute_shards<'s>(
        &'s self,
        queue: &Queue<'s, '_>,
        shard_lengths: &[usize],
        input: View<'s>,
        output: ViewMut<'s>,
    ) -> Result<()> {
        let (desc, place, (own, size)) = (&self.desc, self.place(), self.ranks.group(self.desc.cluster_axis));
        check_len("shard_lengths", shard_lengths, size)?;
        let total = shard_lengths.iter().fold(0, |sum: usize, &length| sum.saturating_add(length));
        let gathered = with_extent(&desc.shape, desc.dim, total);
        let mut reach = elements(&gathered);
        if reach > 0 && !desc.memory_config.strides.is_empty() {
            let steps = gathered.iter().zip(&desc.memory_config.strides);
            reach =
                steps.fold(1, |sum: usize, (extent, &stride)| sum.saturating_add((extent - 1).saturating_mul(stride)));
        }
        let own_elements = elements(&with_extent(&desc.shape, desc.dim, shard_lengths[own]));
        let raw_lengths = raw_counts(shard_lengths);
        let raw = raw!(shunt_all_gather_args {
            input: place.bytes("input", input, own_elements.saturating_mul(desc.element_bytes))?.0,
            output: place.bytes("output", output, reach.saturating_mul(desc.element_bytes))?.0,
            shard_lengths: raw_lengths.as_ptr()
        });
        check(unsafe { sys::shunt_all_gather_execute(self.as_raw(), &raw, self.stream(queue)?) })
    }
}

record! {
    GemmReduceScatterDesc = shunt_gemm_reduce_scatter_desc {
        max_rows: usize,
        n: usize,
        k: usize,
        format: Format,
        c_dtype: DType,
        cluster_axis: ClusterAxis,
    } and {
        config: GemmConfig,
    }
}
describe!(GemmReduceScatterDesc = shunt_gemm_reduce_scatter_desc { config });

/// Sums `A * B^T` over the group, in arrival order, and leaves each rank its partition of the rows.
pub type GemmReduceScatter<'c> = Plan<'c, GemmReduceScatterDesc>;

impl GemmReduceScatter<'_> {
    mesh_plan!(GemmReduceScatterDesc, shunt_gemm_reduce_scatter_plan, shunt_gemm_reduce_scatter_query_sizes);

    /// This rank's share of `num_rows`.
    pub fn output_rows(&self, num_rows: usize) -> Result<usize> {
        let (own, size) = self.ranks.group(self.desc.cluster_axis);
        Ok(PartitionDesc::of_units(num_rows, size).query_rank(own)?.rank_units)
    }

    /// Collective.
    pub fn execute<'s>(
        &'s self,
        queue: &Queue<'s, '_>,
        num_rows: usize,
        a: Rows<'s>,
        b: Weights<'s>,
        output: ViewMut<'s>,
    ) -> Result<()> {
        let (desc, place) = (&self.desc, self.place());
        let a = a.raw(place, desc.format.of_activations(), [num_rows, desc.k])?;
        let b = b.raw(place, "b", [1, desc.n, desc.k])?;
        let output = place.dense("output", output, desc.c_dtype, [self.output_rows(num_rows)?, desc.n])?;
        let raw = raw!(shunt_gemm_reduce_scatter_args { num_rows: num_rows.to_raw(), a: &a, b: &b, output });
        check(unsafe { sys::shunt_gemm_reduce_scatter_execute(self.as_raw(), &raw, self.stream(queue)?) })
    }
}
