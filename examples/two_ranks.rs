//! Runs a layer of four experts on two ranks of one process, with weights and routing of the caller's own.
//!
//!     cargo run --example two_ranks
//!
//! The weights are diagonal, and chosen so that expert e turns a row of ones into a row of e + 1.

use std::sync::Barrier;
use std::thread;

use shunt::*;

const WIDTH: usize = 128;
const EXPERTS: usize = 4;
const RANKS: usize = 2;
/// The two experts of each rank's one token.
const CHOICES: [[u32; 2]; RANKS] = [[0, 3], [1, 0]];

/// What an engine keeps for one rank.
struct Rank {
    context: Context,
    mesh: owned::Mesh,
    moe: owned::Moe,
    gate_up_down: [owned::Buffer<Bf16>; 3],
}

/// Uploads one matrix for each value.
fn diagonals(context: &Context, values: impl Iterator<Item = f32>) -> Result<owned::Buffer<Bf16>> {
    let matrix = |value| (0..WIDTH * WIDTH).map(move |at| if at / WIDTH == at % WIDTH { value } else { 0.0 });
    context.upload(&values.flat_map(matrix).map(Bf16::from_f32).collect::<Vec<_>>())
}

impl Rank {
    fn new(rank: usize) -> Result<Self> {
        // With a GPU for each rank, set `device: rank`. Here the ranks share one, and so divide its SMs.
        let context = Context::new(&ContextDesc { sm_budget: 16, ..Default::default() })?;
        let mesh = Mesh::new(&context, &MeshDesc { rank, num_ranks: RANKS, ..Default::default() })?;
        let sizes = MoeDesc { hidden: WIDTH, intermediate: WIDTH, num_experts: EXPERTS, ..Default::default() };
        let moe = Moe::new(&context, Some(&mesh), &MoeDesc { max_tokens: 1, top_k: 2, dtype: DType::F32, ..sizes })?;

        let own = PartitionDesc::of_units(EXPERTS, RANKS).query_rank(rank)?; // a rank holds only its own experts
        let experts = || own.rank_start..own.rank_end;
        let gate = diagonals(&context, experts().map(|_| 16.0))?;
        let up = diagonals(&context, experts().map(|_| 1.0 / 16.0))?;
        let down = diagonals(&context, experts().map(|expert| expert as f32 + 1.0))?;
        Ok(Self { context, mesh, moe, gate_up_down: [gate, up, down] })
    }

    fn run(&self, choices: &[u32], all_have_allocated: &Barrier) -> Result<Vec<f32>> {
        let context = &self.context;
        let (x, mut y) = (context.upload(&[1.0f32; WIDTH])?, context.zeros::<f32>(WIDTH)?);
        let (ids, shares) = (context.upload(choices)?, context.upload(&[0.5f32; 2])?);
        let (mut stream, mut workspace) = (Stream::new(context)?, self.moe.workspace()?);
        // Allocating may wait for the whole GPU, so every rank does it before any rank waits for a peer.
        all_have_allocated.wait();
        stream.scope(|queue| {
            let [gate, up, down] = [0, 1, 2].map(|index| Weights::bf16(self.gate_up_down[index].view()));
            let weights = MoeWeights { routed: Some(Experts { gate, up, down }), ..Default::default() };
            let args = MoeArgs { num_tokens: 1, input: x.view(), output: y.view_mut(), ..Default::default() };
            let args = MoeArgs { ids: ids.view(), route_weights: shares.view(), ..args };
            self.moe.execute(queue, &weights, &args, workspace.view_mut())
        })?;
        y.to_vec()
    }
}

fn main() -> Result<()> {
    let ranks = [Rank::new(0)?, Rank::new(1)?];
    Mesh::connect_local(ranks.iter().map(|rank| &rank.mesh))?;
    let (ranks, barrier) = (&ranks, &Barrier::new(RANKS));
    thread::scope(|scope| {
        let threads = [0, 1].map(|rank| scope.spawn(move || ranks[rank].run(&CHOICES[rank], barrier)));
        for (rank, thread) in threads.into_iter().enumerate() {
            let y = thread.join().expect("a rank panicked")?;
            println!("rank {rank}: y = {} {} ...", y[0], y[1]);
            assert_eq!(y, [(CHOICES[rank][0] + CHOICES[rank][1]) as f32 / 2.0 + 1.0; WIDTH]);
        }
        Ok(())
    })
}
