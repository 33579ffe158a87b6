//! A program written against version 1.0 of the Rust crates. NEVER EDIT IT: every later version must run it as it is.
//!
//!     cargo run --example frozen tests/data/checkpoints/qwen3_moe
//!
//! It runs on the CPU backend, and checks only what the contract promises: no message's text, and no planner's choice.
//! Each struct that a program can build is built once with every field named, so none of them can gain a field.
#![cfg_attr(rustfmt, rustfmt_skip)]
#![allow(warnings, clippy::all)]

use std::path::Path;
use std::sync::{Barrier, Mutex};
use std::thread;

use shunt::*;

const WIDTH: usize = 128;
const FORMATS: [Format; 5] = [Format::Bf16, Format::Fp8, Format::Mxfp8, Format::Mxfp4, Format::Nvfp4];
const CONFIG: GemmConfig = GemmConfig { tile_m: 32, cta_group: 0, pipeline_stages: 0, split_k: 0, band: 0, grid: 0 };

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args_os().nth(1).ok_or("usage: frozen QWEN3_MOE_DIR")?;
    enumerations();
    traits();
    raw_crate();
    contexts_and_buffers()?;
    streams_events_and_graphs()?;
    building_blocks()?;
    tensor_files()?;
    route()?;
    quantize_and_gemm()?;
    masked_and_general_gemm()?;
    layer_with_own_weights()?;
    checkpoint_on_two_ranks(Path::new(&folder))?;
    dispatch_and_combine()?;
    collectives()?;
    meshes()?;
    println!("the 1.0 program is right");
    Ok(())
}

/// Every format holds these exactly, and F32 holds their sums of products.
fn integers(count: usize, seed: usize) -> Vec<f32> {
    (0..count).map(|index| ((index * index / 3 + index * 7 + seed) % 5) as f32 - 2.0).collect()
}

fn bf16(values: &[f32]) -> Vec<Bf16> {
    values.iter().copied().map(Bf16::from_f32).collect()
}

fn diagonals<'c>(context: &'c Context, values: &[f32]) -> Result<Buffer<'c, Bf16>> {
    let at = |index: usize| if index / WIDTH % WIDTH == index % WIDTH { values[index / WIDTH / WIDTH] } else { 0.0 };
    context.upload(&bf16(&(0..values.len() * WIDTH * WIDTH).map(at).collect::<Vec<_>>()))
}

/// Returns `a * b^T`. The rows of `a` and `b` have `k` elements.
fn product(a: &[f32], b: &[f32], k: usize) -> Vec<f32> {
    let dot = |x: &[f32], y: &[f32]| x.iter().zip(y).map(|(x, y)| x * y).sum::<f32>();
    a.chunks(k).flat_map(|row| b.chunks(k).map(move |column| dot(row, column))).collect()
}

fn sum(a: &[f32], b: &[f32]) -> Vec<f32> {
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}

fn assert_near(given: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(given.len(), expected.len());
    assert!(given.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance), "{given:?} is not {expected:?}");
}

fn cpu() -> Result<Context> {
    Context::new(&ContextDesc { backend: Backend::Cpu, device: 0, sm_budget: 0, cpu_threads: 1 })
}

fn mesh_of(context: &Context, rank: usize) -> Result<Mesh<'_>> {
    Mesh::new(context, &MeshDesc { rank, num_ranks: 2, columns: 0, transport: Transport::Auto, timeout_ms: 60000 })
}

/// Runs each rank on a thread, and joins their results. The last argument of `work` connects the ranks.
fn on_two_ranks<T: Send>(
    work: impl Fn(usize, &Context, &Mesh, &dyn Fn() -> Result<()>) -> Result<Vec<T>> + Sync,
) -> Result<Vec<T>> {
    let (tickets, barrier) = (Mutex::new(vec![Vec::new(); 2]), Barrier::new(2));
    let run = |rank: usize| {
        let context = cpu()?;
        let mesh = mesh_of(&context, rank)?;
        let all_gather = |mine: &[u8], all: &mut [u8]| {
            tickets.lock().unwrap()[rank] = mine.to_vec();
            barrier.wait();
            all.copy_from_slice(&tickets.lock().unwrap().concat());
            barrier.wait();
            true
        };
        let connect = || unsafe { mesh.connect_with(all_gather) };
        work(rank, &context, &mesh, &connect)
    };
    thread::scope(|scope| {
        let second = scope.spawn(|| run(1));
        Ok(run(0)?.into_iter().chain(second.join().unwrap()?).collect())
    })
}

fn enumerations() {
    macro_rules! numbered_from {
        ($first:expr; $($kind:ident: $($variant:ident)*;)*) => {$(
            assert!([$($kind::$variant as i32),*].iter().zip($first..).all(|(&value, at)| value == at));
        )*};
    }
    numbered_from!(0;
        DType: Bf16 F16 F32; Format: Bf16 Fp8 Mxfp8 Mxfp4 Nvfp4; Toggle: Auto On Off; Backend: Auto Cuda Cpu;
        Memory: Device PinnedHost; Transport: Auto Peer Nccl; GemmLayout: Ragged Masked General; Epilogue: Store Reduce;
        Scoring: Softmax Sigmoid; Phase: Both Send Receive; Activation: Swiglu Geglu GegluTanh GptOss;
        CombineMode: Ordered Reduce; TokenMode: Sharded Replicated ReplicatedScatter; ClusterAxis: None Axis0 Axis1;
        Topology: Auto Ring Linear Direct;
    );
    numbered_from!(1;
        ErrorKind: InvalidArgument Unsupported OutOfMemory File Backend Mismatch BadInput Overflow Timeout Aborted Internal;
    );
    assert_eq!(FORMATS.map(|format| format.blocks(160)), [0, 2, 5, 5, 10]);
    assert_eq!(FORMATS.map(Format::of_activations), [Format::Bf16, Format::Fp8, Format::Bf16, Format::Bf16, Format::Bf16]);
    assert_eq!(Format::Mxfp4.weight_bytes(24, 160), Ok((1920, 120)));
}

/// This only has to compile.
fn traits() {
    use std::fmt::Debug;
    fn shared<T: Send + Sync + Debug>() {}
    fn moved<T: Send + Debug>() {}
    fn value<T: Clone + Debug + Default + PartialEq + Send + Sync>() {}
    fn copied<T: Copy + Debug + Default>() {}
    fn key<T: Copy + Eq + std::hash::Hash>() {}
    fn element<T: Element>() {}
    fn shortened<'a, 'b: 'a>(all: (Moe<'b>, Mesh<'b>, Layer<'b>, Buffer<'b, u8>, Stream<'b>, Event<'b>))
        -> (Plan<'a, MoeDesc>, Mesh<'a>, Layer<'a>, Buffer<'a, u8>, Stream<'a>, Event<'a>) { all }
    shared::<(Context, Mesh, Buffer<f32>, Checkpoint, Layer, Error)>();
    moved::<(Moe, Gemm, Route, Quantize, Dispatch, Combine, ReduceScatter, AllGather, GemmReduceScatter, Stream, Event)>();
    value::<(MoeDesc, GemmDesc, RouteDesc, QuantizeDesc, DispatchDesc, CombineDesc, ReduceScatterDesc, AllGatherDesc)>();
    value::<(GemmReduceScatterDesc, ContextDesc, MeshDesc, LayerDesc, GemmConfig, MemoryConfig, ConvertedWeights, Sizes)>();
    value::<(PartitionDesc, PartitionInfo, RoleSplitDesc, RoleSplitInfo, SchedulerDesc, WorkItem, EpilogueInfo)>();
    value::<(ContextInfo, CheckpointInfo, AllGatherSchedule, Bf16, F16)>();
    copied::<(MoeArgs, GemmArgs, GeneralGemmArgs, RouteArgs, DispatchArgs, CombineArgs, Ledger)>();
    copied::<(View, ViewMut, Rows, Weights, Router, Experts, MoeWeights)>();
    key::<(ErrorKind, DType, Format, Backend, Transport)>();
    (element::<Bf16>(), element::<F16>(), element::<f32>(), element::<i32>(), element::<i64>(), element::<u8>());
}

/// The structs of `shunt-sys` grow as those of the header do, so their literals end in `..Default::default()`.
fn raw_crate() {
    let (backend, struct_size) = (sys::SHUNT_BACKEND_CPU as sys::shunt_backend, std::mem::size_of::<sys::shunt_context_desc>());
    let desc = sys::shunt_context_desc { struct_size, backend, cpu_threads: 1, ..Default::default() };
    let mut info = sys::shunt_context_info { struct_size: std::mem::size_of::<sys::shunt_context_info>(), ..Default::default() };
    let mut context: *mut sys::shunt_context = std::ptr::null_mut();
    unsafe {
        assert!(sys::shunt_version() >= sys::SHUNT_VERSION);
        assert_eq!(sys::shunt_context_create(&desc, &mut context), sys::SHUNT_OK as sys::shunt_status);
        assert_eq!(sys::shunt_context_get_info(context, &mut info), 0);
        sys::shunt_context_destroy(context);
    }
    assert_eq!((info.backend, info.sm_budget), (backend, 1));
}

fn contexts_and_buffers() -> Result<()> {
    let _: usize = device_count()?;
    assert!(version() >= 10000);
    assert_ne!(Context::new(&Default::default())?.info().backend, Backend::Auto);
    let context = cpu()?;
    let ContextInfo { name, memory_bytes, backend, device, sm_count, sm_budget, .. } = context.info().clone();
    let _: (String, usize, *mut sys::shunt_context) = (name, memory_bytes, context.as_raw());
    assert_eq!((backend, device, sm_count, sm_budget), (Backend::Cpu, 0, 0, 1));

    assert_eq!(context.upload(&[1, 2, 3])?.to_vec()?, [1, 2, 3]);
    let mut pinned = context.zeros_in::<F16>(Memory::PinnedHost, 2)?;
    assert!(pinned.len() == 2 && !pinned.is_empty() && pinned.to_vec()? == [F16(0); 2]);
    pinned.copy_from_slice(&[F16(1), F16(2)])?;
    assert_eq!(unsafe { (*pinned.as_ptr().add(1)).0 }, 2);
    let error: Error = pinned.copy_from_slice(&[]).unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string() == error.message());
    assert_eq!((Bf16::from_f32(259.0), f32::from(Bf16(0x4040))), (Bf16(0x4382), 3.0));
    Ok(())
}

fn streams_events_and_graphs() -> Result<()> {
    let context = cpu()?;
    let (mut stream, mut start, mut end) = (Stream::new(&context)?, Event::new(&context)?, Event::new(&context)?);
    let (mut from, mut to, calls) = (context.zeros::<i32>(1)?, context.zeros::<i32>(1)?, Mutex::new(0));
    let count = || *calls.lock().unwrap() += 1;
    let seen = stream.scope(|queue: &Queue| {
        let (from, to) = (from.view_mut(), to.view_mut());
        let graph: Graph = queue.capture(|| queue.copy(to, from.into()))?;
        start.record(queue)?;
        queue.write(from, &[5])?;
        graph.launch()?;
        let first = queue.read::<i32>(to.view())?;
        queue.fill(from, 1)?;
        graph.launch()?;
        queue.call_host(&count)?;
        end.record(queue)?;
        end.wait(queue)?;
        queue.wait()?;
        Ok([first[0], queue.read::<i32>(to.view())?[0]])
    })?;
    let _: std::time::Duration = end.since(&start)?;
    assert_eq!((seen, *calls.lock().unwrap()), ([5, 0x01010101], 1));

    let (source, mut target) = ([1i64, 2, 3], [0i64; 3]);
    stream.scope(|queue| queue.copy(ViewMut::of_slice(&mut target).skip(1), View::of_slice(&source).skip(1)))?;
    assert_eq!(target, [0, 2, 3]);
    unsafe {
        let mut borrowed = Stream::from_raw(&context, stream.as_raw());
        let pointers = (target.as_mut_ptr(), source.as_ptr());
        borrowed.enqueue(|queue| queue.copy(ViewMut::from_raw_parts(pointers.0, 1), View::from_raw_parts(pointers.1, 1)))?;
    }
    stream.synchronize()?;
    assert_eq!(target, source);
    Ok(())
}

fn building_blocks() -> Result<()> {
    assert_eq!(PartitionDesc::of_units(10, 4).query_rank(2)?.rank_unit_start, 6);
    let flat = PartitionDesc { axis_size: 8219, unit_numel: 0, threads_per_gpu: 64, num_ranks: 8, dtype: DType::Bf16 };
    assert!(matches!(flat.query_thread(3, 2)?, PartitionInfo {
        axis_size: 1027, unit_numel: 8, axis_part: 128, axis_remainder: 3, stride: 512, tail: 3, rank_unit_start: 387,
        rank_units: 128, rank_num_elements: 1024, rank_part: 1024, rank_start: 3096, rank_end: 4120, thr_local_start: 16, ..
    }));
    let roles = RoleSplitDesc { hidden: 6144, block_size: 384, n_trips: 3, flag: true };
    assert!(matches!(roles.query_thread(5)?, RoleSplitInfo {
        enabled: true, n_warps: 12, n_publisher_warps: 4, n_copy_warps: 8, n_copy_threads: 256, n_items: 768, n_trips: 3,
        is_copy_role: true, copy_role_index: 5, is_publisher_role: false, publisher_role_index: -8, ..
    }));
    let scheduler = SchedulerDesc {
        problems: vec![[32, 32, 64, 1], [48, 48, 96, 1]], max_groups: 2, tile_m: 16, tile_n: 16, tile_k: 32, cta_group: 1,
        num_stages: 2, grid: 4, band: 0,
    };
    assert_eq!(scheduler.count_tiles()?, 13);
    let parts = |WorkItem { group, m, n, l, k_tile_count, group_changed, .. }| (group, m, n, l, k_tile_count, group_changed);
    let items: Vec<_> = scheduler.walk(1)?.map(parts).collect();
    assert_eq!(items, [(0, 1, 0, 0, 2, true), (1, 1, 0, 0, 3, true), (1, 2, 1, 0, 3, false)]);
    let EpilogueInfo { tma_bm, stage_n, swizzle, num_buffers, .. } = EpilogueInfo::of(DType::F32)?;
    assert!(tma_bm > 0 && num_buffers > 0 && swizzle == 4 * stage_n);
    Ok(())
}

fn tensor_files() -> Result<()> {
    let path = std::env::temp_dir().join(format!("client{}.safetensors", std::process::id()));
    write_tensor(&path, "x", &integers(6, 0), &[2, 3])?;
    let read = read_tensor::<f32>(&path, "x");
    std::fs::remove_file(&path).unwrap();
    assert_eq!(read?, (integers(6, 0), vec![2, 3]));
    assert_eq!(read_tensor::<u8>(path, "x").unwrap_err().kind(), ErrorKind::File);
    Ok(())
}

fn route() -> Result<()> {
    let context = cpu()?;
    let desc = RouteDesc {
        max_tokens: 1, hidden: 8, num_experts: 4, top_k: 2, dtype: DType::F32, scoring: Scoring::Softmax, renormalize: true,
        num_groups: 0, top_groups: 0, routed_scale: 2.0,
    };
    let route = Route::new(&context, &desc)?;
    let Sizes { workspace_bytes, peer_bytes, .. } = route.sizes()?;
    assert!(*route.desc() == desc && route.sizes()? == Route::query_sizes(&desc)? && peer_bytes == 0 && !route.as_raw().is_null());
    let identity: Vec<f32> = (0..32).map(|index| f32::from(index % 9 == 0)).collect();
    let (matrix, x) = (context.upload(&identity)?, context.upload(&[2.0f32, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0])?);
    let (logits, logit_bias, choice_bias) = ([0.0f32, 0.0, 1.0, 2.0], [0.0f32, 1.0, 0.0, 0.0], [9.0f32, 0.0, 0.0, 0.0]);
    let (mut ids, mut weights) = (context.zeros::<i32>(2)?, context.zeros::<f32>(2)?);
    let mut workspace = context.zeros::<u8>(workspace_bytes)?;
    Stream::new(&context)?.scope(|queue| {
        let (ids, weights, workspace) = (ids.view_mut(), weights.view_mut(), workspace.view_mut());
        let args = RouteArgs { num_tokens: 1, logits: View::of_slice(&logits), ids, weights, ..Default::default() };
        route.execute(queue, &args, workspace)?;
        assert_eq!(queue.read::<i32>(ids.view())?, [3, 2]);
        assert_near(&queue.read(weights.view())?, &[1.462117, 0.537883], 1e-5);
        let (logit_bias, choice_bias) = (View::of_slice(&logit_bias), View::of_slice(&choice_bias));
        let router = Router { matrix: matrix.view(), logit_bias, choice_bias };
        route.execute(queue, &RouteArgs { num_tokens: 1, logits: View::default(), input: x.view(), router, ids, weights }, workspace)
    })?;
    assert_eq!(ids.to_vec()?, [0, 1]);
    assert_near(&weights.to_vec()?, &[1.0, 1.0], 1e-5);
    Ok(())
}

fn quantize_and_gemm() -> Result<()> {
    let (context, a, b) = (cpu()?, integers(5 * 160, 0), integers(24 * 160, 1));
    for format in FORMATS {
        let encoding = QuantizeDesc { max_rows: 5, width: 160, dtype: DType::F32, format: format.of_activations() };
        let desc = GemmDesc {
            max_rows: 8, n: 24, k: 160, num_groups: 1, layout: GemmLayout::Ragged, format, c_dtype: DType::F32,
            epilogue: Epilogue::Store, config: CONFIG,
        };
        let (quantize, gemm) = (Quantize::new(&context, &encoding)?, Gemm::new(&context, &desc)?);
        assert!(gemm.config(5)?.tile_m == 32 && gemm.sizes()? == Gemm::query_sizes(&desc)?);
        let ConvertedWeights { data, scales, tensor_scales } = convert_weights(&b, 24, 160, format)?;
        let (data, scales, tensor_scales) = (context.upload(&data)?, context.upload(&scales)?, context.upload(&tensor_scales)?);
        let (x, bias, offsets) = (context.upload(&a)?, context.upload(&[3.0f32; 24])?, context.upload(&[0, 5])?);
        let (mut codes, mut row_scales) = (context.zeros::<u8>(5 * 320)?, context.zeros::<f32>(10)?);
        let (mut c, mut workspace) = (context.zeros::<f32>(5 * 24)?, gemm.workspace()?);
        Stream::new(&context)?.scope(|queue| {
            let mut rows = Rows::bf16(codes.view_mut());
            if format == Format::Fp8 {
                let scales = row_scales.view_mut().with_row_stride(1);
                rows = Rows { data: rows.data, scales, scale_block_stride: 5, tensor_scale: View::default() };
            }
            let tensor_scales = if format == Format::Nvfp4 { tensor_scales.view() } else { View::default() };
            let b = Weights { format, data: data.view(), scales: scales.view(), tensor_scales, bias: bias.view() };
            quantize.execute(queue, 5, x.view().with_row_stride(160), rows)?;
            let args = GemmArgs {
                a: rows.view(), b, c: c.view_mut(), offsets: offsets.view(), counts: View::default(), num_rows: Some(5),
                expected_rows: 5,
            };
            gemm.execute(queue, &args, workspace.view_mut())
        })?;
        assert_near(&c.to_vec()?, &sum(&product(&a, &b, 160), &[3.0; 120]), 0.01);
    }
    Ok(())
}

fn masked_and_general_gemm() -> Result<()> {
    let (context, a, b) = (cpu()?, integers(3 * 16, 0), integers(8 * 16, 1));
    let one = GemmDesc { num_groups: 1, c_dtype: DType::F32, ..Default::default() };
    let masked = Gemm::new(&context, &GemmDesc { layout: GemmLayout::Masked, max_rows: 3, n: 8, k: 16, ..one.clone() })?;
    let general = Gemm::new(&context, &GemmDesc { layout: GemmLayout::General, epilogue: Epilogue::Reduce, ..one })?;
    let (left, right, mut c) = (context.upload(&bf16(&a))?, context.upload(&bf16(&b))?, context.zeros::<f32>(24)?);
    let table = context.upload(&[left.as_ptr() as i64, right.as_ptr() as i64, c.as_ptr() as i64, 16, 16, 8])?;
    let (problems, mut first, mut second) = (context.upload(&[3, 8, 16, 1])?, masked.workspace()?, general.workspace()?);
    Stream::new(&context)?.scope(|queue| {
        let (a, b) = (Rows::bf16(left.view()), Weights::bf16(right.view()));
        masked.execute(queue, &GemmArgs { a, b, c: c.view_mut(), counts: problems.view(), ..Default::default() }, first.view_mut())?;
        let [a_pointers, b_pointers, c_pointers, row_strides] = [0, 1, 2, 3].map(|index| table.view().skip(index));
        let args = GeneralGemmArgs {
            problems: problems.view(), a_pointers, a_scale_pointers: View::default(), b_pointers,
            b_scale_pointers: View::default(), c_pointers, row_strides, expected_rows: 3,
        };
        unsafe { general.execute_general(queue, &args, second.view_mut()) }
    })?;
    assert_eq!(c.to_vec()?, sum(&product(&a, &b, 16), &product(&a, &b, 16)));
    Ok(())
}

/// On a row of ones, expert e gives e + 1 and the shared expert gives 8.
fn layer_with_own_weights() -> Result<()> {
    let context = cpu()?;
    let desc = MoeDesc {
        max_tokens: 1, hidden: WIDTH, intermediate: WIDTH, shared_intermediate: WIDTH, receive_capacity: 0, num_experts: 4,
        top_k: 2, dtype: DType::F32, format: Format::Bf16, activation: Activation::Swiglu, activation_limit: 0.0,
        combine: CombineMode::Ordered, token_mode: TokenMode::Sharded, scoring: Scoring::Sigmoid, renormalize: true,
        num_groups: 0, top_groups: 0, routed_scale: 1.0, num_slots: 4, max_replicas: 1, role_split: Toggle::Off,
        block_size: 0, n_trips: 0, gate_up_config: CONFIG, down_config: GemmConfig::default(),
    };
    let moe = Moe::new(&context, None, &desc)?;
    let (gate_up, down) = moe.config(1)?;
    assert!(gate_up.tile_m == 32 && down.tile_m > 0 && moe.local_slots()? == 4 && *moe.desc() == desc);
    assert!(matches!(moe.role_split()?, RoleSplitDesc { hidden: WIDTH, flag: false, .. }));
    let fused = diagonals(&context, &[16.0, 1.0 / 16.0].repeat(4))?;
    let (downs, router) = (diagonals(&context, &[1.0, 2.0, 3.0, 4.0, 8.0])?, context.zeros::<Bf16>(4 * WIDTH)?);
    let (x, mut y, mut workspace) = (context.upload(&[1.0f32; WIDTH])?, context.zeros::<f32>(WIDTH)?, moe.workspace()?);
    let (slots, shares, logits, mut load) = ([0, 1, 2, 3, 4], [0.25f32, 0.75], [0.0f32, 3.0, 0.0, 3.0], [0i64; 4]);
    Stream::new(&context)?.scope(|queue| {
        let fused = fused.view().with_expert_stride(2 * WIDTH * WIDTH);
        let [gate, up, down, shared_down] =
            [fused, fused.skip(WIDTH * WIDTH), downs.view(), downs.view().skip(4 * WIDTH * WIDTH)].map(Weights::bf16);
        let (routed, router) = (Experts { gate, up, down }, Router { matrix: router.view(), ..Default::default() });
        let weights = MoeWeights { routed: Some(routed), shared: Some(Experts { down: shared_down, ..routed }), router };
        let (workspace, slots, none) = (workspace.view_mut(), View::of_slice(&slots), View::default());
        let args = MoeArgs {
            num_tokens: 1, input: x.view(), output: y.view_mut(), ids: none, route_weights: none, logits: none,
            expert_map: slots, expert_load: ViewMut::of_slice(&mut load),
        };
        let by_logits = MoeArgs { logits: View::of_slice(&logits), ..args };
        let by_ids = MoeArgs { ids: slots.skip(2), route_weights: View::of_slice(&shares), ..args };
        for (args, expected) in [(args, 9.5), (by_logits, 11.0), (by_ids, 11.75)] {
            moe.execute(queue, &weights, &args, workspace)?;
            assert_near(&queue.read(args.output.view())?, &[expected; WIDTH], 1e-4);
        }
        assert_eq!(queue.read::<i64>(args.expert_load.view())?, [1, 2, 1, 2]);
        moe.execute(queue, WeightSource::Own(&weights), &MoeArgs { ids: slots.skip(3), ..by_ids }, workspace)?;
        assert_eq!(queue.wait().unwrap_err().kind(), ErrorKind::BadInput);
        moe.poll()
    })?;
    Ok(())
}

fn checkpoint_on_two_ranks(folder: &Path) -> Result<()> {
    let checkpoint = Checkpoint::open(folder)?;
    let CheckpointInfo { model_type, num_layers, first_moe_layer, .. } = checkpoint.info();
    assert_eq!((model_type.as_str(), *num_layers, *first_moe_layer), ("qwen3_moe", 1, 0));
    let desc = MoeDesc { max_tokens: 20, ..checkpoint.describe(0)? };
    assert_eq!((desc.hidden, desc.intermediate, desc.num_experts, desc.top_k, desc.renormalize), (128, 64, 8, 2, true));
    let tokens = read_tensor::<Bf16>(folder.join("input.safetensors"), "hidden_states")?.0;
    let result = on_two_ranks(|rank, context, mesh, connect| {
        let which = LayerDesc { layer: 0, rank, num_ranks: 2, format: Some(Format::Bf16), slot_experts: (0..8).collect() };
        let mut report = (0, 1);
        let layers = [checkpoint.load(context, &which)?, checkpoint.load_with_progress(context, &which, |done, total| report = (done, total))?];
        let moe = Moe::new(context, Some(mesh), &desc)?;
        assert!(report.0 == report.1 && moe.sizes()? == Moe::query_sizes(&desc, Some(&mesh.desc()?))?);
        let x = context.upload(tokens.chunks(20 * 128).nth(rank).unwrap())?;
        let (mut y, mut workspace) = (context.zeros::<Bf16>(x.len())?, moe.workspace()?);
        connect()?;
        Stream::new(context)?.scope(|queue| {
            let args = MoeArgs { num_tokens: x.len() / 128, input: x.view(), output: y.view_mut(), ..Default::default() };
            let workspace = workspace.view_mut();
            moe.execute(queue, WeightSource::Loaded(&layers[0]), &args, workspace)?;
            let first = queue.read::<Bf16>(args.output.view())?;
            moe.execute(queue, &layers[1], &args, workspace)?;
            assert_eq!(queue.read::<Bf16>(args.output.view())?, first);
            Ok(first)
        })
    })?;
    let expected = read_tensor::<f32>(folder.join("expected.safetensors"), "hidden_states")?.0;
    assert_eq!(result.len(), expected.len());
    for (given, expected) in result.chunks(128).zip(expected.chunks(128)) {
        let error: f32 = given.iter().zip(expected).map(|(&a, b)| (f32::from(a) - b).powi(2)).sum();
        assert!((error / expected.iter().map(|b| b * b).sum::<f32>()).sqrt() < 0.02);
    }
    Ok(())
}

fn dispatch_and_combine() -> Result<()> {
    let there = DispatchDesc {
        max_tokens: 2, hidden: 16, receive_capacity: 6, num_experts: 4, top_k: 2, num_slots: 0, max_replicas: 0,
        dtype: DType::F32, format: Format::Bf16, role_split: Toggle::Auto, block_size: 0, n_trips: 0,
    };
    let back = CombineDesc {
        max_tokens: 2, hidden: 16, receive_capacity: 6, num_slots: 4, top_k: 2, row_dtype: DType::Bf16, dtype: DType::F32,
    };
    let result = on_two_ranks(|rank, context, mesh, connect| {
        let (dispatch, combine) = (Dispatch::new(context, Some(mesh), &there)?, Combine::new(context, Some(mesh), &back)?);
        assert_eq!((dispatch.capacity(), dispatch.local_slots()?, dispatch.role_split()?.hidden), (6, 2, 16));
        assert_eq!(dispatch.sizes()?, Dispatch::query_sizes(&there, Some(&mesh.desc()?))?);
        assert_eq!(combine.sizes()?, Combine::query_sizes(&back, Some(&mesh.desc()?))?);
        let (x, ids, shares) = (context.upload(&integers(32, rank))?, [0, 3, 2, -1], [1.0f32, 2.0, 3.0, 9.0]);
        let (mut rows, mut y, mut workspace) = (context.zeros::<Bf16>(6 * 16)?, context.zeros::<f32>(32)?, dispatch.workspace()?);
        let (mut offsets, mut origins, mut routes) = (context.zeros::<i32>(3)?, context.zeros::<i32>(18)?, context.zeros::<i32>(4)?);
        connect()?;
        Stream::new(context)?.scope(|queue| {
            let ledger = Ledger { offsets: offsets.view_mut(), origins: origins.view_mut(), routes: routes.view_mut() };
            let (rows, workspace) = (Rows::bf16(rows.view_mut()), workspace.view_mut());
            let args = DispatchArgs {
                num_tokens: 2, input: x.view(), ids: View::of_slice(&ids), expert_map: View::default(),
                expert_load: ViewMut::default(), rows, ledger,
            };
            let (rows, weights, output) = (rows.data.view(), View::of_slice(&shares), y.view_mut());
            let home = CombineArgs { num_tokens: 2, rows, ledger, weights, output, phase: Phase::Both };
            dispatch.execute(queue, &args, workspace)?;
            combine.execute(queue, &home)?;
            assert_eq!(queue.read::<i32>(ledger.offsets.view())?, [[0, 2, 2], [0, 2, 4]][rank]);
            queue.fill(args.rows.data, 0xff)?;
            for phase in [Phase::Send, Phase::Receive] {
                unsafe { dispatch.execute_phase(queue, phase, &args, workspace) }?;
            }
            combine.execute(queue, &home)
        })?;
        y.to_vec()
    })?;
    assert_eq!(result, [integers(32, 0), integers(32, 1)].concat().iter().map(|x| 3.0 * x).collect::<Vec<_>>());
    Ok(())
}

fn collectives() -> Result<()> {
    let operands = |rank: usize| (integers(5 * 32, rank), integers(16 * 32, rank + 2));
    let rows = on_two_ranks(|rank, context, mesh, connect| {
        let (ranks, cluster_axis) = (mesh.desc()?, ClusterAxis::None);
        let desc = ReduceScatterDesc { shape: vec![5, 7], dim: Some(-1), granularity: 1, dtype: DType::F32, cluster_axis };
        let scatter = ReduceScatter::new(context, Some(mesh), &desc)?;
        assert_eq!(scatter.sizes()?, ReduceScatter::query_sizes(&desc, Some(&ranks))?);
        let desc = AllGatherDesc {
            shape: scatter.output_shape(&[5, 7])?, dim: 1, element_bytes: 4, shard_lengths: vec![4, 3],
            memory_config: MemoryConfig { memory: Memory::Device, strides: vec![7, 1] }, cluster_axis: ClusterAxis::Axis1,
            topology: Topology::Ring, num_links: 1, num_workers: 1, num_buffers_per_channel: 2,
        };
        let gather = AllGather::new(context, Some(mesh), &desc)?;
        assert!(desc.shape == [5, 4 - rank] && gather.sizes()? == AllGather::query_sizes(&desc, Some(&ranks))?);
        assert!(matches!(gather.schedule()?, AllGatherSchedule {
            buffer_bytes: _, bytes_per_link: _, topology: Topology::Ring, num_links: 1, num_workers: 1,
            num_buffers_per_channel: 2, num_steps: 1, num_peers: 1, ..
        }));
        let desc = GemmReduceScatterDesc { max_rows: 8, n: 16, k: 32, format: Format::Bf16, c_dtype: DType::F32, cluster_axis, config: CONFIG };
        let fused = GemmReduceScatter::new(context, Some(mesh), &desc)?;
        assert_eq!(fused.sizes()?, GemmReduceScatter::query_sizes(&desc, Some(&ranks))?);

        let (mut x, mut part) = (mesh.zeros::<f32>(35)?, context.zeros::<f32>(20)?);
        let (mut totals, mut rows) = (context.zeros::<f32>(36 + 35)?, context.zeros::<f32>(fused.output_rows(5)? * 16)?);
        let (a, b) = (context.upload(&bf16(&operands(rank).0))?, context.upload(&bf16(&operands(rank).1))?);
        x.copy_from_slice(&integers(35, rank))?;
        connect()?;
        Stream::new(context)?.scope(|queue| {
            let (part, totals) = (part.view_mut(), totals.view_mut());
            scatter.execute(queue, &[5, 7], x.view(), part)?;
            gather.execute(queue, part.view(), totals)?;
            gather.execute_shards(queue, &[4, 3], part.view(), totals.skip(36))?;
            fused.execute(queue, 5, Rows::bf16(a.view()), Weights::bf16(b.view()), rows.view_mut())
        })?;
        let total = sum(&integers(35, 0), &integers(35, 1));
        assert_eq!(totals.to_vec()?, [&total[..], &[0.0], &total[..]].concat());
        rows.to_vec()
    })?;
    let [first, second] = [0, 1].map(operands).map(|(a, b)| product(&a, &b, 32));
    assert_eq!(rows, sum(&first, &second));
    Ok(())
}

fn meshes() -> Result<()> {
    assert_eq!(MeshDesc { rank: 5, num_ranks: 6, columns: 2, ..Default::default() }.group(ClusterAxis::Axis0), (2, 3));
    let context = cpu()?;
    let pair = || [0, 1].map(|rank| mesh_of(&context, rank).unwrap());
    let (local, by_ticket) = (pair(), pair());
    Mesh::connect_local(&local)?;
    let tickets = [by_ticket[0].export()?, by_ticket[1].export()?].concat();
    assert_eq!(tickets.len(), 2 * TICKET_BYTES);
    by_ticket.iter().try_for_each(|mesh| unsafe { mesh.connect(&tickets) })?;
    for mesh in [&local[0], &by_ticket[1]] {
        assert!(mesh.desc()?.transport == Transport::Peer && mesh.poll().is_ok() && !mesh.as_raw().is_null());
        mesh.abort()?;
        assert_eq!(mesh.poll().unwrap_err().kind(), ErrorKind::Aborted);
    }
    assert_eq!(unsafe { pair()[0].connect_nccl(std::ptr::null_mut()) }.unwrap_err().kind(), ErrorKind::InvalidArgument);
    Ok(())
}
