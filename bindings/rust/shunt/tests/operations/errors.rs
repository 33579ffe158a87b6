use std::panic::{catch_unwind, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use shunt::*;

use crate::support::*;

fn assert_refused<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn bad_arguments_are_errors_that_name_them() -> Result<()> {
    with_context(|context, stream| {
        let checkpoint = Checkpoint::open(folder("qwen3_moe"))?;
        let desc = MoeDesc { max_tokens: 4, ..checkpoint.describe(0)? };
        assert_refused(Moe::new(context, None, &MoeDesc { top_k: (1 << 32) + 2, ..desc.clone() }), "top_k");
        assert_refused(Checkpoint::open("a\0b"), "NUL");
        let memory_config = MemoryConfig { strides: vec![0, 1], ..Default::default() };
        let packed = AllGatherDesc { shape: vec![4, 8], element_bytes: 4, memory_config, ..Default::default() };
        assert_refused(AllGather::new(context, None, &packed), "above 0");
        let mesh = Mesh::new(context, &MeshDesc { num_ranks: 2, ..Default::default() })?;
        assert_refused(Mesh::connect_local([&mesh, &mesh]), "rank order");

        let (moe, layer) = (Moe::new(context, None, &desc)?, checkpoint.load(context, &LayerDesc::default())?);
        let half = checkpoint.load(context, &LayerDesc { num_ranks: 2, ..Default::default() })?;
        let (x, floats) = (context.zeros::<Bf16>(3 * 128)?, context.zeros::<f32>(3 * 128)?);
        let (mut y, mut workspace, mut other) =
            (context.zeros::<Bf16>(4 * 128)?, moe.workspace()?, Stream::new(context)?);
        stream.scope(|queue| {
            let good = MoeArgs { num_tokens: 3, input: x.view(), output: y.view_mut(), ..Default::default() };
            let workspace = workspace.view_mut();
            let run = |args| moe.execute(queue, &layer, &args, workspace);
            assert_refused(run(MoeArgs { num_tokens: 4, ..good }), "input holds 384 elements, but 512 are needed");
            assert_refused(run(MoeArgs { num_tokens: usize::MAX, ..good }), "input holds 384 elements");
            assert_refused(run(MoeArgs { input: x.view().with_row_stride(136), ..good }), "but 400 are needed");
            assert_refused(run(MoeArgs { input: floats.view(), ..good }), "input holds F32; it must hold Bf16");
            assert_refused(run(MoeArgs { input: View::default(), ..good }), "input");
            assert_refused(run(MoeArgs { input: good.output.view().skip(128), ..good }), "overlap");
            assert_refused(moe.execute(queue, &half, &good, workspace), "slots: 0..4");
            assert_refused(moe.execute(queue, &layer, &good, workspace.skip(256)), "workspace");
            let [gate, up, down] = [Weights::bf16(x.view()); 3];
            let short = MoeWeights { routed: Some(Experts { gate, up, down }), ..Default::default() };
            assert_refused(moe.execute(queue, &short, &good, workspace), "gate holds 384 elements");
            assert_refused(queue.capture(|| queue.write(good.output, &[0u8])), "cannot be captured");
            let elsewhere = other.scope(|inner| moe.execute(inner, &layer, &MoeArgs::default(), ViewMut::default()));
            assert_refused(elsewhere, "in use in another stream's scope");
            run(good)
        })
    })
}

#[test]
fn scope_returns_the_fault_of_its_work() -> Result<()> {
    with_context(|context, stream| {
        let gemm = Gemm::new(context, &GemmDesc { max_rows: 1, n: 8, k: 8, num_groups: 1, ..Default::default() })?;
        let (operand, offsets) = (context.zeros::<Bf16>(64)?, context.upload(&[0, 1000])?);
        let (mut c, mut workspace) = (context.zeros::<Bf16>(8)?, gemm.workspace()?);
        let outcome = stream.scope(|queue| {
            let (a, b) = (Rows::bf16(operand.view()), Weights::bf16(operand.view()));
            let args = GemmArgs { a, b, c: c.view_mut(), offsets: offsets.view(), ..Default::default() };
            gemm.execute(queue, &args, workspace.view_mut())
        });
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::BadInput);
        Ok(())
    })
}

#[test]
fn scope_waits_even_when_it_unwinds() -> Result<()> {
    with_context(|_, stream| {
        let has_run = AtomicBool::new(false);
        let slow = || {
            std::thread::sleep(Duration::from_millis(100));
            has_run.store(true, Ordering::SeqCst);
        };
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            stream.scope(|queue| queue.call_host(&slow).map(|()| std::panic::resume_unwind(Box::new(()))))
        }));
        assert!(unwound.is_err() && has_run.load(Ordering::SeqCst));
        Ok(())
    })
}

#[test]
fn what_can_cross_threads() {
    fn shared<T: Send + Sync>() {}
    fn moved<T: Send>() {}
    shared::<(Context, Mesh, Buffer<f32>, Checkpoint, Layer, Error, Moe, Gemm, AllGather)>();
    moved::<(Stream, Event)>();
}
