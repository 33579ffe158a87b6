use std::sync::atomic::{AtomicBool, Ordering};

use shunt::*;

use crate::support::*;

fn run_on_two_ranks(name: &str, format: Option<Format>, tolerance: f32) -> Result<()> {
    let checkpoint = Checkpoint::open(folder(name))?;
    let stored = checkpoint.describe(0)?;
    let desc = MoeDesc { max_tokens: 20, format: format.unwrap_or(stored.format), ..stored };
    let tokens = hidden_states::<Bf16>(name, "input")?;
    let result = on_two_ranks(|rank| {
        let which = LayerDesc { rank: rank.index, num_ranks: 2, format, ..Default::default() };
        let mut last_report = (0, 1);
        let layer = checkpoint.load_with_progress(rank.context, &which, |done, total| last_report = (done, total))?;
        assert_eq!(last_report.0, last_report.1);
        let moe = Moe::new(rank.context, Some(rank.mesh), &desc)?;
        assert_eq!(moe.sizes()?, Moe::query_sizes(&desc, Some(&rank.mesh.desc()?))?);
        let x = rank.context.upload(tokens.chunks(20 * desc.hidden).nth(rank.index).unwrap())?;
        let (mut y, mut workspace) = (rank.context.zeros::<Bf16>(x.len())?, moe.workspace()?);
        rank.connect()?.scope(|queue| {
            let num_tokens = x.len() / desc.hidden;
            let args = MoeArgs { num_tokens, input: x.view(), output: y.view_mut(), ..Default::default() };
            moe.execute(queue, &layer, &args, workspace.view_mut())
        })?;
        y.to_vec()
    })?;
    assert_close(&result, &hidden_states(name, "expected")?, desc.hidden, tolerance);
    Ok(())
}

#[test]
fn checkpoints_on_two_ranks() -> Result<()> {
    ["qwen3_moe", "deepseek_v3", "gpt_oss_mxfp4"]
        .iter()
        .try_for_each(|name| run_on_two_ranks(name, None, BF16_TOLERANCE))
}

#[test]
fn quantised_while_loading() -> Result<()> {
    run_on_two_ranks("qwen3_moe", Some(Format::Fp8), FP8_TOLERANCE)
}

#[test]
fn replicated_tokens_and_experts() -> Result<()> {
    let checkpoint = Checkpoint::open(folder("qwen3_moe"))?;
    let token_mode = TokenMode::ReplicatedScatter;
    let desc = MoeDesc { max_tokens: 37, token_mode, num_slots: 9, max_replicas: 2, ..checkpoint.describe(0)? };
    let slots: Vec<i32> = (0..8).flat_map(|expert| [expert, if expert == 0 { 8 } else { -1 }]).collect();
    let result = on_two_ranks(|rank| {
        let context = rank.context;
        let slot_experts = (0..8).chain([0]).collect();
        let which = LayerDesc { rank: rank.index, num_ranks: 2, slot_experts, ..Default::default() };
        let (layer, moe) = (checkpoint.load(context, &which)?, Moe::new(context, Some(rank.mesh), &desc)?);
        let (x, map) = (context.upload(&hidden_states::<Bf16>("qwen3_moe", "input")?)?, context.upload(&slots)?);
        let (mut y, mut load) = (context.zeros::<Bf16>((19 - rank.index) * 128)?, context.zeros::<i64>(8)?);
        let mut workspace = moe.workspace()?;
        rank.connect()?.scope(|queue| {
            let args = MoeArgs { num_tokens: 37, input: x.view(), output: y.view_mut(), ..Default::default() };
            let args = MoeArgs { expert_map: map.view(), expert_load: load.view_mut(), ..args };
            moe.execute(queue, &layer, &args, workspace.view_mut())
        })?;
        assert_eq!(load.to_vec()?.iter().sum::<i64>(), 37 * 2);
        y.to_vec()
    })?;
    assert_close(&result, &hidden_states("qwen3_moe", "expected")?, 128, BF16_TOLERANCE);
    Ok(())
}

#[test]
fn own_fused_weights_and_routing_through_raw_pointers() -> Result<()> {
    const WIDTH: usize = 16;
    const MATRIX: usize = WIDTH * WIDTH;
    let (x, gate_up, down) = (integers(WIDTH, 0), integers(4 * MATRIX, 1), integers(2 * MATRIX, 2));
    let projected = product(&x, &gate_up[2 * MATRIX..], WIDTH);
    let active: Vec<_> =
        (0..WIDTH).map(|i| projected[i] / (1.0 + (-projected[i]).exp()) * projected[WIDTH + i]).collect();
    let expected = product(&active, &down[MATRIX..], WIDTH);

    with_context(|context, stream| {
        let desc = MoeDesc {
            max_tokens: 1,
            hidden: WIDTH,
            intermediate: WIDTH,
            num_experts: 2,
            top_k: 1,
            ..Default::default()
        };
        let moe = Moe::new(context, None, &desc)?;
        assert!(moe.config(1)?.0.tile_m > 0 && moe.role_split()?.hidden == WIDTH);
        let (x, gate_up, down) =
            (context.upload(&bf16(&x))?, context.upload(&bf16(&gate_up))?, context.upload(&bf16(&down))?);
        let (ids, shares, y) = (context.upload(&[1])?, context.upload(&[1.0f32])?, context.zeros::<Bf16>(WIDTH)?);
        let mut workspace = moe.workspace()?;
        let mut borrowed = unsafe { Stream::from_raw(context, stream.as_raw()) };
        unsafe {
            borrowed.enqueue(|queue| {
                let fused = gate_up.view().with_expert_stride(2 * MATRIX);
                let [gate, up, down] = [fused, fused.skip(MATRIX), down.view()].map(Weights::bf16);
                let weights = MoeWeights { routed: Some(Experts { gate, up, down }), ..Default::default() };
                let args = MoeArgs {
                    num_tokens: 1,
                    input: View::from_raw_parts(x.as_ptr(), WIDTH),
                    output: ViewMut::from_raw_parts(y.as_ptr(), WIDTH),
                    ids: ids.view(),
                    route_weights: shares.view(),
                    ..Default::default()
                };
                moe.execute(queue, &weights, &args, workspace.view_mut())
            })
        }?;
        stream.synchronize()?;
        assert_close(&y.to_vec()?, &expected, WIDTH, BF16_TOLERANCE);
        moe.poll()
    })
}

#[test]
fn graph_replays_on_new_input() -> Result<()> {
    with_context(|context, stream| {
        let checkpoint = Checkpoint::open(folder("olmoe"))?;
        let desc = MoeDesc { max_tokens: 37, ..checkpoint.describe(0)? };
        let (layer, moe) = (checkpoint.load(context, &LayerDesc::default())?, Moe::new(context, None, &desc)?);
        let (mut x, mut y) = (context.zeros::<Bf16>(37 * desc.hidden)?, context.zeros::<Bf16>(37 * desc.hidden)?);
        let (mut workspace, mut start, mut end) = (moe.workspace()?, Event::new(context)?, Event::new(context)?);
        let has_run = AtomicBool::new(false);
        let mark = || has_run.store(true, Ordering::SeqCst);
        stream.scope(|queue| {
            let (x, workspace) = (x.view_mut(), workspace.view_mut());
            let args = MoeArgs { num_tokens: 37, input: x.view(), output: y.view_mut(), ..Default::default() };
            let graph = queue.capture(|| moe.execute(queue, &layer, &args, workspace))?;
            queue.write(x, &hidden_states::<Bf16>("olmoe", "input")?)?;
            start.record(queue)?;
            graph.launch()?;
            end.record(queue)?;
            end.wait(queue)?;
            queue.call_host(&mark)
        })?;
        assert!(has_run.load(Ordering::SeqCst) && !end.since(&start)?.is_zero());
        assert_close(&y.to_vec()?, &hidden_states("olmoe", "expected")?, desc.hidden, BF16_TOLERANCE);
        Ok(())
    })
}

#[test]
fn a_plan_takes_batch_invariant() -> Result<()> {
    with_context(|context, _| {
        let desc = MoeDesc { max_tokens: 4, ..Checkpoint::open(folder("qwen3_moe"))?.describe(0)? };
        let options = MoeOptions::default().batch_invariant(true);
        let moe = Moe::with_options(context, None, &desc, &options)?;
        assert_eq!(moe.sizes()?, Moe::query_sizes_with_options(&desc, None, &Default::default(), &options)?);
        Ok(())
    })
}
