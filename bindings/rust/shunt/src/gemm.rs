use crate::element::kind::Kind;
use crate::error::require;
use crate::native::Field;
use crate::plan::local_plan;
use crate::{sys, DType, Epilogue, Format, GemmLayout, Plan, Queue, Result, Rows, View, ViewMut, Weights};

record! {
    /// A kernel configuration. As an override, a field left at 0 stays the planner's choice.
    GemmConfig = shunt_gemm_config {
        tile_m: usize,
        cta_group: usize,
        pipeline_stages: usize,
        split_k: usize,
        band: usize,
        grid: usize,
    }
}

record! {
    GemmDesc = shunt_gemm_desc {
        /// The most rows of all groups together if the layout is ragged, and of each group if it is masked.
        max_rows: usize,
        n: usize,
        k: usize,
        num_groups: usize,
        layout: GemmLayout,
        format: Format,
        c_dtype: DType,
        epilogue: Epilogue,
    } and {
        config: GemmConfig,
    }
}
describe!(GemmDesc = shunt_gemm_desc { config });

/// The arguments of the ragged and masked layouts.
#[derive(Clone, Copy, Debug, Default)]
pub struct GemmArgs<'s> {
    pub a: Rows<'s>,
    pub b: Weights<'s>,
    pub c: ViewMut<'s>,
    /// Ragged: `[num_groups + 1]` of `i32`.
    pub offsets: View<'s>,
    /// Masked: `[num_groups]` of `i32`.
    pub counts: View<'s>,
    /// Ragged: the rows that A and C hold, if not `max_rows`.
    pub num_rows: Option<usize>,
    pub expected_rows: usize,
}

/// The arguments of the general layout. Each view is an array over the groups; addresses are `i64`.
#[derive(Clone, Copy, Debug, Default)]
pub struct GeneralGemmArgs<'s> {
    /// `[num_groups, 4]` of `i32`: M, N, K and L.
    pub problems: View<'s>,
    pub a_pointers: View<'s>,
    pub a_scale_pointers: View<'s>,
    pub b_pointers: View<'s>,
    pub b_scale_pointers: View<'s>,
    pub c_pointers: View<'s>,
    /// `[num_groups, 3]` of `i64`.
    pub row_strides: View<'s>,
    pub expected_rows: usize,
}

/// The grouped GEMM: `C[g] = A[g] * B[g]^T`, accumulated in F32.
pub type Gemm<'c> = Plan<'c, GemmDesc>;

impl Gemm<'_> {
    local_plan!(GemmDesc, shunt_gemm_plan, shunt_gemm_query_sizes);

    pub fn config(&self, expected_rows: usize) -> Result<GemmConfig> {
        GemmConfig::query(|config| unsafe { sys::shunt_gemm_get_config(self.as_raw(), expected_rows.to_raw(), config) })
    }

    pub fn execute<'s>(&'s self, queue: &Queue<'s, '_>, args: &GemmArgs<'s>, workspace: ViewMut<'s>) -> Result<()> {
        let (desc, place) = (&self.desc, self.place());
        require(desc.layout != GemmLayout::General, || "the general layout is run with execute_general".into())?;
        let rows = match (desc.layout, args.num_rows) {
            (GemmLayout::Masked, _) => desc.num_groups * desc.max_rows,
            (_, rows) => rows.unwrap_or(desc.max_rows),
        };
        let a = args.a.raw(place, desc.format.of_activations(), [rows, desc.k])?;
        let b = args.b.raw(place, "b", [desc.num_groups, desc.n, desc.k])?;
        let c = place.matrix("c", args.c, desc.c_dtype, [rows, desc.n])?;
        let raw = raw!(shunt_gemm_args {
            a: &a,
            b: &b,
            c: c.pointer,
            c_stride: c.row_stride,
            offsets: place.dense("offsets", args.offsets, Kind::I32, [1, desc.num_groups + 1])?,
            counts: place.dense("counts", args.counts, Kind::I32, [1, desc.num_groups])?,
            num_rows: args.num_rows.unwrap_or(0).to_raw(),
            has_num_rows: args.num_rows.is_some().into(),
            expected_rows: args.expected_rows.to_raw()
        });
        unsafe { self.run(sys::shunt_gemm_execute, queue, &raw, workspace) }
    }

    /// # Safety
    /// When the work runs, each address points to an operand of the problem's size that nothing else is using.
    pub unsafe fn execute_general<'s>(
        &'s self,
        queue: &Queue<'s, '_>,
        args: &GeneralGemmArgs<'s>,
        workspace: ViewMut<'s>,
    ) -> Result<()> {
        let (groups, place) = (self.desc.num_groups, self.place());
        let raw = raw!(shunt_gemm_args {
            problems: place.dense("problems", args.problems, Kind::I32, [groups, 4])?,
            a_pointers: place.dense("a_pointers", args.a_pointers, Kind::I64, [groups, 1])?,
            a_scale_pointers: place.dense("a_scale_pointers", args.a_scale_pointers, Kind::I64, [groups, 1])?,
            b_pointers: place.dense("b_pointers", args.b_pointers, Kind::I64, [groups, 1])?,
            b_scale_pointers: place.dense("b_scale_pointers", args.b_scale_pointers, Kind::I64, [groups, 1])?,
            c_pointers: place.dense("c_pointers", args.c_pointers, Kind::I64, [groups, 1])?,
            row_strides: place.dense("row_strides", args.row_strides, Kind::I64, [groups, 3])?,
            expected_rows: args.expected_rows.to_raw()
        });
        unsafe { self.run(sys::shunt_gemm_execute, queue, &raw, workspace) }
    }
}
