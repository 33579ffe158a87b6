//! Routing and quantising, for engines that bring their own experts.

use crate::element::kind::Kind;
use crate::error::check;
use crate::native::Field;
use crate::plan::local_plan;
use crate::{sys, Context, DType, Format, GroupRanking, MeshDesc, Scoring, Sizes};
use crate::{Plan, Queue, Result, Router, RouterExtras, Rows, View, ViewMut};

record! {
    RouteDesc = shunt_route_desc {
        max_tokens: usize,
        hidden: usize,
        num_experts: usize,
        top_k: usize,
        dtype: DType,
        scoring: Scoring,
        renormalize: bool,
        num_groups: usize,
        top_groups: usize,
        routed_scale: f32,
    }
}
describe!(RouteDesc = shunt_route_desc);

options! {
    /// The settings that [`RouteDesc`] lacks, for [`Route::with_options`].
    RouteOptions = shunt_route_desc {
        group_ranking: GroupRanking,
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RouteArgs<'s> {
    pub num_tokens: usize,
    /// `[num_tokens, num_experts]`; left out, they come from `input` and the router's matrix.
    pub logits: View<'s>,
    pub input: View<'s>,
    pub router: Router<'s>,
    /// `[num_tokens, top_k]` of `i32`, best first.
    pub ids: ViewMut<'s>,
    /// `[num_tokens, top_k]` of `f32`.
    pub weights: ViewMut<'s>,
}

pub type Route<'c> = Plan<'c, RouteDesc>;

impl Route<'_> {
    local_plan!(RouteDesc, shunt_route_plan, shunt_route_query_sizes);

    pub fn with_options(context: &Context, desc: &RouteDesc, options: &RouteOptions) -> Result<Self> {
        let raw = options.over(desc.raw());
        let create = |plan| unsafe { sys::shunt_route_plan(context.as_raw(), &raw, plan) };
        Self::create(context, desc, MeshDesc::one_rank(), create)
    }

    pub fn query_sizes_with_options(desc: &RouteDesc, options: &RouteOptions) -> Result<Sizes> {
        Sizes::query(|sizes| unsafe { sys::shunt_route_query_sizes(&options.over(desc.raw()), sizes) })
    }

    pub fn execute<'s>(&'s self, queue: &Queue<'s, '_>, args: &RouteArgs<'s>, workspace: ViewMut<'s>) -> Result<()> {
        self.execute_with(queue, args, &RouterExtras::default(), workspace)
    }

    /// Like [`execute`](Self::execute), for a router that has more than a matrix and biases.
    pub fn execute_with<'s>(
        &'s self,
        queue: &Queue<'s, '_>,
        args: &RouteArgs<'s>,
        extras: &RouterExtras<'s>,
        workspace: ViewMut<'s>,
    ) -> Result<()> {
        let (desc, place, tokens) = (&self.desc, self.place(), args.num_tokens);
        let logits_dtype = args.logits.dtype("logits")?;
        let logits = place.matrix("logits", args.logits, logits_dtype, [tokens, desc.num_experts])?;
        let input = place.matrix("input", args.input, desc.dtype, [tokens, desc.hidden])?;
        let router = args.router.raw(extras, place, [desc.num_experts, desc.hidden], desc.top_k)?;
        let raw = raw!(shunt_route_args {
            num_tokens: tokens.to_raw(),
            logits: logits.pointer,
            logits_stride: logits.row_stride,
            logits_dtype: logits_dtype as i32,
            input: input.pointer,
            input_stride: input.row_stride,
            router: &router,
            ids: place.dense("ids", args.ids, Kind::I32, [tokens, desc.top_k])?,
            weights: place.dense("weights", args.weights, Kind::F32, [tokens, desc.top_k])?
        });
        unsafe { self.run(sys::shunt_route_execute, queue, &raw, workspace) }
    }
}

record! {
    QuantizeDesc = shunt_quantize_desc {
        max_rows: usize,
        width: usize,
        dtype: DType,
        format: Format,
    }
}
describe!(QuantizeDesc = shunt_quantize_desc);

pub type Quantize<'c> = Plan<'c, QuantizeDesc>;

impl Quantize<'_> {
    local_plan!(QuantizeDesc, shunt_quantize_plan);

    pub fn execute<'s>(
        &'s self,
        queue: &Queue<'s, '_>,
        num_rows: usize,
        input: View<'s>,
        output: Rows<'s, ViewMut<'s>>,
    ) -> Result<()> {
        let (desc, place) = (&self.desc, self.place());
        let input = place.matrix("input", input, desc.dtype, [num_rows, desc.width])?;
        let output = output.view().raw(place, desc.format, [num_rows, desc.width])?;
        let raw = raw!(shunt_quantize_args {
            num_rows: num_rows.to_raw(),
            input: input.pointer,
            input_stride: input.row_stride,
            output: &output
        });
        check(unsafe { sys::shunt_quantize_execute(self.as_raw(), &raw, self.stream(queue)?) })
    }
}
