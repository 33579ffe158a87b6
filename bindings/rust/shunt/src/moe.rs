use crate::checkpoint::LayerShape;
use crate::element::kind::Kind;
use crate::error::check;
use crate::native::{null_if_none, Arena, Describe, Field};
use crate::plan::mesh_plan;
use crate::{sys, Activation, CombineMode, DType, Format, GroupRanking, Scoring, Toggle, TokenMode, Weighting};
use crate::{Context, Mesh, MeshDesc, MeshOptions, Sizes};
use crate::{GemmConfig, Layer, Plan, Queue, Result, RoleSplitDesc, Router, RouterExtras, View, ViewMut, Weights};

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

options! {
    /// The layer's settings that came after version 1.0, for [`Moe::with_options`].
    ///
    /// They are not in [`MoeDesc`] because a new field there would break every literal that names all of its fields.
    MoeOptions = shunt_moe_desc {
        /// Gives a token the same bits in a batch of any size. It needs [`CombineMode::Ordered`].
        batch_invariant: bool,
        group_ranking: GroupRanking,
        weighting: Weighting,
        /// Further rows of the router. A choice of one adds the token itself, times its weight.
        num_identity_experts: usize,
        /// This and `up_bound` are for [`Activation::Situ`].
        gate_bound: f32,
        up_bound: f32,
        /// This and the norms each need their vector in [`MoeExtras`].
        has_shared_score: bool,
        has_router_norm: bool,
        has_latent_norm: bool,
        norm_epsilon: f32,
        /// The width of the routed experts' rows, if it is not `hidden`.
        latent: usize,
        /// Lets an expert's row of `expert_map` be all -1.
        skips_unmapped: bool,
        /// With no mesh and [`TokenMode::Replicated`], the plan gives the partial sum of this rank among so many.
        partial_rank: usize,
        partial_num_ranks: usize,
    } and {
        /// `None` is the routed experts' format.
        shared_format: Option<Format>,
        /// `None` is the routed experts' limit.
        shared_limit: Option<f32>,
        /// An id that is unused, as -1 is.
        absent_id: Option<usize>,
    }
}

impl MoeOptions {
    pub(crate) fn of(raw: &sys::shunt_moe_desc) -> Self {
        Self {
            shared_format: (raw.has_shared_format != 0).then(|| Field::from_raw(raw.shared_format)),
            shared_limit: (raw.has_shared_limit != 0).then_some(raw.shared_limit),
            absent_id: (raw.has_absent_id != 0).then(|| Field::from_raw(raw.absent_id)),
            ..Self::read(raw)
        }
    }
}

impl Describe for (&MoeDesc, &MoeOptions) {
    type Raw = sys::shunt_moe_desc;
    fn describe(&self, ranks: &MeshDesc, arena: &mut Arena) -> Result<Self::Raw> {
        let (desc, options) = self;
        Ok(sys::shunt_moe_desc {
            has_shared_format: options.shared_format.is_some().into(),
            shared_format: options.shared_format.unwrap_or_default().to_raw(),
            has_shared_limit: options.shared_limit.is_some().into(),
            shared_limit: options.shared_limit.unwrap_or_default(),
            has_absent_id: options.absent_id.is_some().into(),
            absent_id: options.absent_id.unwrap_or_default().to_raw(),
            ..options.over(desc.describe(ranks, arena)?)
        })
    }
}

/// `gate` and `up` are `[experts, intermediate, hidden]`, and `down` `[experts, hidden, intermediate]`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Experts<'s> {
    /// [`Activation::Relu2`] leaves it out.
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

extras! {
    /// The weights that [`MoeOptions`] may ask for. The three vectors hold one floating-point type.
    MoeExtras<'s> {
        router: RouterExtras<'s>,
        /// `[latent, hidden]`, in the shared experts' format.
        latent_in: Weights<'s>,
        /// `[hidden, latent]`, likewise.
        latent_out: Weights<'s>,
        /// `[hidden]`.
        shared_score: View<'s>,
        /// `[hidden]`.
        router_norm: View<'s>,
        /// `[latent]`.
        latent_norm: View<'s>,
    }
}

/// Where an execution's weights come from. Pass a `&Layer`, a `&MoeWeights`, or `(&MoeWeights, &MoeExtras)`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum WeightSource<'s, 'a> {
    Loaded(&'s Layer<'s>),
    Own(&'a MoeWeights<'s>),
    OwnWithExtras(&'a MoeWeights<'s>, &'a MoeExtras<'s>),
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

impl<'s, 'a> From<(&'a MoeWeights<'s>, &'a MoeExtras<'s>)> for WeightSource<'s, 'a> {
    fn from((weights, extras): (&'a MoeWeights<'s>, &'a MoeExtras<'s>)) -> Self {
        Self::OwnWithExtras(weights, extras)
    }
}

/// The choices are `ids` and their weights `route_weights`. Either may be left to the scores, which come from `logits`
/// if given, and else from the router's matrix.
#[derive(Clone, Copy, Debug, Default)]
pub struct MoeArgs<'s> {
    pub num_tokens: usize,
    pub input: View<'s>,
    /// The input's own memory, or memory apart from it.
    pub output: ViewMut<'s>,
    /// `[num_tokens, top_k]` of `i32`, `u32` or `i64`.
    pub ids: View<'s>,
    /// `[num_tokens, top_k]` of `f32`, `Bf16` or `F16`.
    pub route_weights: View<'s>,
    pub logits: View<'s>,
    /// `[num_experts, max_replicas]` of `i32`.
    pub expert_map: View<'s>,
    /// `[num_experts]` of `i64`, to which this rank's choices are added.
    pub expert_load: ViewMut<'s>,
}

extras! {
    /// What some models pass besides [`MoeArgs`], for [`Moe::execute_with`].
    MoeInputs<'s> {
        /// `[num_tokens, hidden]`, which the router reads in place of the input.
        router_input: View<'s>,
        /// The same for the shared experts and their score.
        shared_input: View<'s>,
        /// `[num_tokens]` of `i32`, `u32` or `i64`, for a router with a table of ids.
        token_ids: View<'s>,
    }
}

/// The whole layer. One plan serves every layer of a model, and any number of tokens up to `max_tokens`.
pub type Moe<'c> = Plan<'c, MoeDesc>;

impl Moe<'_> {
    mesh_plan!(MoeDesc, shunt_moe_plan, shunt_moe_query_sizes);

    /// Like [`new`](Self::new), with the settings that [`MoeDesc`] lacks.
    pub fn with_options(context: &Context, mesh: Option<&Mesh>, desc: &MoeDesc, options: &MoeOptions) -> Result<Self> {
        let mut plan = Self::create_on_mesh(context, mesh, desc, &(desc, options), sys::shunt_moe_plan)?;
        plan.layer_options = options.clone();
        Ok(plan)
    }

    pub fn options(&self) -> &MoeOptions {
        &self.layer_options
    }

    /// Like [`query_sizes`](Self::query_sizes), for a plan that [`with_options`](Self::with_options) makes.
    pub fn query_sizes_with_options(
        desc: &MoeDesc,
        mesh: Option<&MeshDesc>,
        hosts: &MeshOptions,
        options: &MoeOptions,
    ) -> Result<Sizes> {
        Sizes::on_mesh(&(desc, options), mesh, hosts, sys::shunt_moe_query_sizes)
    }

    /// How many experts, or replicas of them, this rank holds.
    pub fn local_slots(&self) -> Result<usize> {
        Ok(self.layer_shape()?.slots.len())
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
        self.execute_with(queue, weights, args, &MoeInputs::default(), workspace)
    }

    /// Like [`execute`](Self::execute), with the inputs that [`MoeArgs`] lacks.
    pub fn execute_with<'s: 'a, 'a>(
        &'s self,
        queue: &Queue<'s, '_>,
        weights: impl Into<WeightSource<'s, 'a>>,
        args: &MoeArgs<'s>,
        inputs: &MoeInputs<'s>,
        workspace: ViewMut<'s>,
    ) -> Result<()> {
        let run = |weights: &sys::shunt_moe_weights| {
            let raw = self.raw_args(weights, args, inputs)?;
            unsafe { self.run(sys::shunt_moe_execute, queue, &raw, workspace) }
        };
        match weights.into() {
            WeightSource::Loaded(layer) => run(layer.weights_for(&self.layer_shape()?, self.desc.top_k)?),
            WeightSource::Own(own) => self.with_raw_weights(own, &MoeExtras::default(), run),
            WeightSource::OwnWithExtras(own, extras) => self.with_raw_weights(own, extras, run),
        }
    }

    fn layer_shape(&self) -> Result<LayerShape> {
        let (rank, num_ranks) = match self.options() {
            &MoeOptions { partial_rank, partial_num_ranks: count @ 2.., .. } => (partial_rank, count),
            _ => (self.ranks.rank, self.ranks.num_ranks),
        };
        LayerShape::of(&self.desc, self.options(), rank, num_ranks, self.place())
    }

    fn router_rows(&self) -> usize {
        self.desc.num_experts + self.options().num_identity_experts
    }

    /// Calls `run` with the C form of the weights, whose parts live on this function's stack.
    fn with_raw_weights(
        &self,
        own: &MoeWeights,
        extras: &MoeExtras,
        run: impl FnOnce(&sys::shunt_moe_weights) -> Result<()>,
    ) -> Result<()> {
        let (desc, place, hidden, latent) = (&self.desc, self.place(), self.desc.hidden, self.options().latent);
        let experts = |given: Option<Experts>, count, inner, outer| -> Result<_> {
            let Experts { gate, up, down } = given.unwrap_or_default();
            Ok([
                gate.raw_if_given(place, "gate", [count, inner, outer])?,
                up.raw_if_given(place, "up", [count, inner, outer])?,
                down.raw_if_given(place, "down", [count, outer, inner])?,
            ])
        };
        let routed_width = if latent == 0 { hidden } else { latent };
        let [gate, up, down] = experts(own.routed, self.local_slots()?, desc.intermediate, routed_width)?;
        let [shared_gate, shared_up, shared_down] = experts(own.shared, 1, desc.shared_intermediate, hidden)?;
        let router = own.router.raw(&extras.router, place, [self.router_rows(), hidden], desc.top_k)?;
        let latent_in = extras.latent_in.raw_if_given(place, "latent_in", [1, latent, hidden])?;
        let latent_out = extras.latent_out.raw_if_given(place, "latent_out", [1, hidden, latent])?;
        let first_vector =
            [extras.shared_score, extras.router_norm, extras.latent_norm].into_iter().find(View::is_given);
        let vector_dtype = first_vector.unwrap_or_default().dtype("shared_score, router_norm or latent_norm")?;
        run(&raw!(shunt_moe_weights {
            gate: null_if_none(&gate),
            up: null_if_none(&up),
            down: null_if_none(&down),
            shared_gate: null_if_none(&shared_gate),
            shared_up: null_if_none(&shared_up),
            shared_down: null_if_none(&shared_down),
            router: &router,
            latent_in: null_if_none(&latent_in),
            latent_out: null_if_none(&latent_out),
            shared_score: place.dense("shared_score", extras.shared_score, vector_dtype, [1, hidden])?,
            router_norm: place.dense("router_norm", extras.router_norm, vector_dtype, [1, hidden])?,
            latent_norm: place.dense("latent_norm", extras.latent_norm, vector_dtype, [1, latent])?,
            vector_dtype: vector_dtype as i32
        }))
    }

    fn raw_args(
        &self,
        weights: &sys::shunt_moe_weights,
        args: &MoeArgs,
        inputs: &MoeInputs,
    ) -> Result<sys::shunt_moe_args> {
        let (desc, place, tokens) = (&self.desc, self.place(), args.num_tokens);
        let rows = if desc.token_mode == TokenMode::ReplicatedScatter { self.share(tokens)? } else { tokens };
        let input = place.matrix("input", args.input, desc.dtype, [tokens, desc.hidden])?;
        let router_input = place.matrix("router_input", inputs.router_input, desc.dtype, [tokens, desc.hidden])?;
        let shared_input = place.matrix("shared_input", inputs.shared_input, desc.dtype, [tokens, desc.hidden])?;
        let output = place.matrix("output", args.output, desc.dtype, [rows, desc.hidden])?;
        let logits_dtype = args.logits.dtype("logits")?;
        let logits = place.matrix("logits", args.logits, logits_dtype, [tokens, self.router_rows()])?;
        let index_kind = if args.ids.is_given() {
            args.ids.kind_among(Kind::INDICES)
        } else {
            inputs.token_ids.kind_among(Kind::INDICES)
        };
        let ids = place.matrix("ids", args.ids, index_kind, [tokens, desc.top_k])?;
        let weight_kind = args.route_weights.kind_among(Kind::REALS);
        let route_weights = place.matrix("route_weights", args.route_weights, weight_kind, [tokens, desc.top_k])?;
        Ok(raw!(shunt_moe_args {
            num_tokens: tokens.to_raw(),
            input: input.pointer,
            input_stride: input.row_stride,
            output: output.pointer,
            output_stride: output.row_stride,
            weights,
            ids: ids.pointer.cast(),
            route_weights: route_weights.pointer.cast(),
            logits: logits.pointer,
            logits_stride: logits.row_stride,
            logits_dtype: logits_dtype as i32,
            expert_map: place.dense("expert_map", args.expert_map, Kind::I32, [desc.num_experts, desc.max_replicas])?,
            expert_load: place.dense("expert_load", args.expert_load, Kind::I64, [desc.num_experts, 1])?,
            router_input: router_input.pointer,
            router_input_stride: router_input.row_stride,
            shared_input: shared_input.pointer,
            shared_input_stride: shared_input.row_stride,
            token_ids: place.dense("token_ids", inputs.token_ids, index_kind, [tokens, 1])?,
            ids_stride: ids.row_stride,
            route_weights_stride: route_weights.row_stride,
            index_type: index_kind.index_type(),
            route_weights_type: weight_kind.real_type()
        }))
    }
}
