use crate::checkpoint::LayerShape;
use crate::element::kind::Kind;
use crate::error::check;
use crate::exchange::slots;
use crate::native::{null_if_empty, Arena, Describe, Field};
use crate::plan::mesh_plan;
use crate::{sys, Activation, CombineMode, DType, Format, Scoring, Toggle, TokenMode};
use crate::{Context, Mesh, MeshDesc, Sizes};
use crate::{GemmConfig, Layer, Plan, Queue, Result, RoleSplitDesc, Router, View, ViewMut, Weights};

record! {
    MoeDesc = shunt_moe_desc {
        max_tokens: usize,
        hidden: usize,
        intermediate: usize,
        shared_intermediate: usize,
        receive_capacity: usize,
        num_experts: usize,
        top_k: usize,
        /// The type of the input and the output.
        dtype: DType,
        /// The format of the weights.
        format: Format,
        activation: Activation,
        activation_limit: f32,
        combine: CombineMode,
        token_mode: TokenMode,
        scoring: Scoring,
        renormalize: bool,
        num_groups: usize,
        top_groups: usize,
        routed_scale: f32,
        num_slots: usize,
        max_replicas: usize,
        role_split: Toggle,
        block_size: usize,
        n_trips: usize,
    } and {
        gate_up_config: GemmConfig,
        down_config: GemmConfig,
    }
}
describe!(MoeDesc = shunt_moe_desc { gate_up_config, down_config });

/// The layer's settings that came after version 1.0, for [`Moe::with_options`].
///
/// They are not in [`MoeDesc`] because a new field there would break every literal that names all of its fields.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct MoeOptions {
    /// Gives a token the same bits in a batch of any size. It needs [`CombineMode::Ordered`].
    pub batch_invariant: bool,
}

impl MoeOptions {
    pub fn batch_invariant(mut self, batch_invariant: bool) -> Self {
        self.batch_invariant = batch_invariant;
        self
    }
}

impl Describe for (&MoeDesc, &MoeOptions) {
    type Raw = sys::shunt_moe_desc;
    fn describe(&self, ranks: &MeshDesc, arena: &mut Arena) -> Result<Self::Raw> {
        let (desc, options) = self;
        Ok(sys::shunt_moe_desc { batch_invariant: options.batch_invariant.into(), ..desc.describe(ranks, arena)? })
    }
}

/// Gated experts: `gate` and `up` are `[experts, intermediate, hidden]`, and `down` `[experts, hidden, intermediate]`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Experts<'s> {
    pub gate: Weights<'s>,
    pub up: Weights<'s>,
    pub down: Weights<'s>,
}

/// An engine's own weights of one layer.
#[derive(Clone, Copy, Debug, Default)]
pub struct MoeWeights<'s> {
    /// This rank's slots. A rank with none may leave them out.
    pub routed: Option<Experts<'s>>,
    pub shared: Option<Experts<'s>>,
    pub router: Router<'s>,
}

/// Where an execution's weights come from. Pass a `&Layer` or a `&MoeWeights`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum WeightSource<'s, 'a> {
    Loaded(&'s Layer<'s>),
    Own(&'a MoeWeights<'s>),
}

impl<'s> From<&'s Layer<'_>> for WeightSource<'s, '_> {
    fn from(layer: &'s Layer) -> Self {
        Self::Loaded(layer)
    }
}

impl<'s, 'a> From<&'a MoeWeights<'s>> for WeightSource<'s, 'a> {
    fn from(weights: &'a MoeWeights<'s>) -> Self {
        Self::Own(weights)
    }
}

/// The routing comes from `ids` and `route_weights` if given, else from `logits`, else from the router's matrix.
#[derive(Clone, Copy, Debug, Default)]
pub struct MoeArgs<'s> {
    pub num_tokens: usize,
    pub input: View<'s>,
    pub output: ViewMut<'s>,
    /// `[num_tokens, top_k]` of `i32`.
    pub ids: View<'s>,
    /// `[num_tokens, top_k]` of `f32`.
    pub route_weights: View<'s>,
    pub logits: View<'s>,
    /// `[num_experts, max_replicas]` of `i32`.
    pub expert_map: View<'s>,
    /// `[num_experts]` of `i64`, to which this rank's choices are added.
    pub expert_load: ViewMut<'s>,
}

/// The whole layer. One plan serves every layer of a model, and any number of tokens up to `max_tokens`.
pub type Moe<'c> = Plan<'c, MoeDesc>;

impl Moe<'_> {
    mesh_plan!(MoeDesc, shunt_moe_plan, shunt_moe_query_sizes);

    /// Like [`new`](Self::new), with the settings that [`MoeDesc`] lacks.
    pub fn with_options(context: &Context, mesh: Option<&Mesh>, desc: &MoeDesc, options: &MoeOptions) -> Result<Self> {
        Self::create_on_mesh(context, mesh, desc, &(desc, options), sys::shunt_moe_plan)
    }

    /// Like [`query_sizes`](Self::query_sizes), for a plan that [`with_options`](Self::with_options) makes.
    pub fn query_sizes_with_options(desc: &MoeDesc, mesh: Option<&MeshDesc>, options: &MoeOptions) -> Result<Sizes> {
        Sizes::on_mesh(&(desc, options), mesh, sys::shunt_moe_query_sizes)
    }

    /// How many experts, or replicas of them, this rank holds.
    pub fn local_slots(&self) -> Result<usize> {
        self.share(slots(self.desc.num_slots, self.desc.num_experts))
    }

    pub fn role_split(&self) -> Result<RoleSplitDesc> {
        RoleSplitDesc::query(|desc| unsafe { sys::shunt_plan_get_role_split(self.as_raw(), desc) })
    }

    /// The configurations of the gate and up GEMM, and of the down GEMM.
    pub fn config(&self, num_tokens: usize) -> Result<(GemmConfig, GemmConfig)> {
        let (mut gate_up, mut down) = (raw!(shunt_gemm_config), raw!(shunt_gemm_config));
        check(unsafe { sys::shunt_moe_get_config(self.as_raw(), num_tokens.to_raw(), &mut gate_up, &mut down) })?;
        Ok((GemmConfig::read(&gate_up), GemmConfig::read(&down)))
    }

    /// Collective.
    pub fn execute<'s: 'a, 'a>(
        &'s self,
        queue: &Queue<'s, '_>,
        weights: impl Into<WeightSource<'s, 'a>>,
        args: &MoeArgs<'s>,
        workspace: ViewMut<'s>,
    ) -> Result<()> {
        let desc = &self.desc;
        let own = match weights.into() {
            WeightSource::Own(weights) => weights,
            WeightSource::Loaded(layer) => {
                let shape = LayerShape::of(desc, self.ranks.rank, self.ranks.num_ranks, self.place())?;
                return self.execute_with(queue, layer.weights_for(&shape)?, args, workspace);
            }
        };
        let routed = self.raw_experts(&own.routed, self.local_slots()?, desc.intermediate)?;
        let shared = self.raw_experts(&own.shared, 1, desc.shared_intermediate)?;
        let router = own.router.raw(self.place(), desc.num_experts, desc.hidden)?;
        let pointers = |experts: &Option<[_; 3]>| {
            [0, 1, 2].map(|index| null_if_empty(experts.as_ref().map_or(&[][..], |three| &three[index..])))
        };
        let ([gate, up, down], [shared_gate, shared_up, shared_down]) = (pointers(&routed), pointers(&shared));
        let weights = raw!(shunt_moe_weights { gate, up, down, shared_gate, shared_up, shared_down, router: &router });
        self.execute_with(queue, &weights, args, workspace)
    }

    fn raw_experts(
        &self,
        given: &Option<Experts>,
        count: usize,
        width: usize,
    ) -> Result<Option<[sys::shunt_weights; 3]>> {
        let (place, hidden) = (self.place(), self.desc.hidden);
        let raw = |experts: &Experts| {
            Ok([
                experts.gate.raw(place, "gate", [count, width, hidden])?,
                experts.up.raw(place, "up", [count, width, hidden])?,
                experts.down.raw(place, "down", [count, hidden, width])?,
            ])
        };
        given.as_ref().map(raw).transpose()
    }

    fn execute_with<'s>(
        &'s self,
        queue: &Queue<'s, '_>,
        weights: &sys::shunt_moe_weights,
        args: &MoeArgs<'s>,
        workspace: ViewMut<'s>,
    ) -> Result<()> {
        let (desc, place, tokens) = (&self.desc, self.place(), args.num_tokens);
        let rows = if desc.token_mode == TokenMode::ReplicatedScatter { self.share(tokens)? } else { tokens };
        let input = place.matrix("input", args.input, desc.dtype, [tokens, desc.hidden])?;
        let output = place.matrix("output", args.output, desc.dtype, [rows, desc.hidden])?;
        let logits_dtype = args.logits.dtype("logits")?;
        let logits = place.matrix("logits", args.logits, logits_dtype, [tokens, desc.num_experts])?;
        let raw = raw!(shunt_moe_args {
            num_tokens: tokens.to_raw(),
            input: input.pointer,
            input_stride: input.row_stride,
            output: output.pointer,
            output_stride: output.row_stride,
            weights,
            ids: place.dense("ids", args.ids, Kind::I32, [tokens, desc.top_k])?,
            route_weights: place.dense("route_weights", args.route_weights, Kind::F32, [tokens, desc.top_k])?,
            logits: logits.pointer,
            logits_stride: logits.row_stride,
            logits_dtype: logits_dtype as i32,
            expert_map: place.dense("expert_map", args.expert_map, Kind::I32, [desc.num_experts, desc.max_replicas])?,
            expert_load: place.dense("expert_load", args.expert_load, Kind::I64, [desc.num_experts, 1])?
        });
        unsafe { self.run(sys::shunt_moe_execute, queue, &raw, workspace) }
    }
}
