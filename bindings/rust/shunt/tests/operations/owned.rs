use std::sync::Arc;
use std::thread;

use shunt::*;

use crate::support::*;

struct Model {
    context: Context,
    mesh: owned::Mesh,
    moe: owned::Moe,
    layer: owned::Layer,
    tokens: owned::Buffer<Bf16>,
}

impl Model {
    fn load() -> Result<Self> {
        let (context, checkpoint) = (Context::new(&Default::default())?, Checkpoint::open(folder("qwen3_moe"))?);
        let mesh = Mesh::new(&context, &MeshDesc { num_ranks: 1, ..Default::default() })?;
        let moe = Moe::new(&context, Some(&mesh), &MoeDesc { max_tokens: 37, ..checkpoint.describe(0)? })?;
        let layer = checkpoint.load(&context, &LayerDesc::default())?;
        let tokens = context.upload(&hidden_states("qwen3_moe", "input")?)?;
        Mesh::connect_local([&mesh])?;
        Ok(Self { context, mesh, moe, layer, tokens })
    }

    /// With `bad_id`, the first token is sent to an expert that does not exist.
    fn run(&self, bad_id: bool) -> Result<Vec<Bf16>> {
        let (mut y, mut workspace) = (self.context.zeros::<Bf16>(self.tokens.len())?, self.moe.workspace()?);
        let (ids, shares) = (self.context.upload(&[0, 99])?, self.context.upload(&[1.0f32; 2])?);
        Stream::new(&self.context)?.scope(|queue| {
            let mut args =
                MoeArgs { num_tokens: 37, input: self.tokens.view(), output: y.view_mut(), ..Default::default() };
            if bad_id {
                (args.num_tokens, args.ids, args.route_weights) = (1, ids.view(), shares.view());
            }
            self.moe.execute(queue, &self.layer, &args, workspace.view_mut())
        })?;
        y.to_vec()
    }
}

#[test]
fn threads_share_a_model_and_each_gets_its_own_faults() -> Result<()> {
    let _turn = take_turn();
    let (model, expected) = (Arc::new(Model::load()?), hidden_states::<f32>("qwen3_moe", "expected")?);
    let threads = [false, true, false].map(|bad_id| {
        let model = Arc::clone(&model);
        (
            bad_id,
            thread::spawn(move || (0..8).map(|_| model.moe.poll().map(|()| model.run(bad_id))).collect::<Vec<_>>()),
        )
    });
    for (bad_id, thread) in threads {
        for outcome in thread.join().unwrap() {
            if bad_id {
                assert_eq!(outcome?.unwrap_err().kind(), ErrorKind::BadInput);
            } else {
                assert_close(&outcome??, &expected, 128, BF16_TOLERANCE);
            }
        }
    }
    model.mesh.poll()
}

#[test]
fn objects_outlive_their_context() -> Result<()> {
    let _turn = take_turn();
    let Model { context, mesh, moe, layer, tokens } = Model::load()?;
    let (mut stream, mut y) = (Stream::new(&context)?, context.zeros::<Bf16>(tokens.len())?);
    drop((context, mesh));
    let mut workspace = moe.workspace()?;
    stream.scope(|queue| {
        let args = MoeArgs { num_tokens: 37, input: tokens.view(), output: y.view_mut(), ..Default::default() };
        moe.execute(queue, &layer, &args, workspace.view_mut())
    })?;
    assert_close(&y.to_vec()?, &hidden_states("qwen3_moe", "expected")?, 128, BF16_TOLERANCE);
    Ok(())
}
