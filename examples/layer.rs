//! Runs the first MoE layer of a Hugging Face checkpoint on four made-up tokens.
//!
//!     cargo run --example layer MODEL_DIR

use shunt::{Checkpoint, Context, DType, LayerDesc, Moe, MoeArgs, MoeDesc, Stream};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args_os().nth(1).ok_or("usage: layer MODEL_DIR")?;
    let context = Context::new(&Default::default())?; // a Hopper GPU if there is one, else the CPU
    let checkpoint = Checkpoint::open(folder)?;
    let which = LayerDesc { layer: checkpoint.info().first_moe_layer, ..Default::default() };
    let layer = checkpoint.load_with_options(&context, &which, &Default::default(), |_done, _total| {})?;
    let (model, options) = checkpoint.describe_with_options(which.layer)?;
    let desc = MoeDesc { max_tokens: 4, dtype: DType::F32, ..model };
    let moe = Moe::with_options(&context, None, &desc, &options)?;

    let tokens: Vec<f32> = (0..4 * desc.hidden).map(|i| (i % 17) as f32 / 8.0 - 1.0).collect();
    let x = context.upload(&tokens)?;
    let (mut y, mut workspace) = (context.zeros::<f32>(x.len())?, moe.workspace()?);
    Stream::new(&context)?.scope(|queue| {
        let args = MoeArgs { num_tokens: 4, input: x.view(), output: y.view_mut(), ..Default::default() };
        moe.execute(queue, &layer, &args, workspace.view_mut())
    })?;

    let y = y.to_vec()?;
    println!("{}: y[0] = {} {} {} ...", context.info().name, y[0], y[1], y[2]);
    Ok(())
}
