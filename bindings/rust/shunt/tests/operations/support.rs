use std::path::PathBuf;
use std::sync::{Barrier, Mutex, MutexGuard};
use std::thread;

use shunt::*;

/// Of a token, relative to its norm, as the checkpoints' README gives them.
pub const BF16_TOLERANCE: f32 = 0.02;
pub const FP8_TOLERANCE: f32 = 0.15;

/// Allocating waits for the whole GPU, and so for another test's rank that waits for its peer.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

pub fn with_context(test: impl FnOnce(&Context, &mut Stream) -> Result<()>) -> Result<()> {
    let _turn = take_turn();
    let context = Context::new(&ContextDesc::default())?;
    let mut stream = Stream::new(&context)?;
    test(&context, &mut stream)
}

pub fn folder(name: &str) -> PathBuf {
    let built_from = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../tests/data/checkpoints");
    PathBuf::from(std::env::var_os("SHUNT_TEST_CHECKPOINTS").unwrap_or_else(|| built_from.into())).join(name)
}

pub fn hidden_states<T: Element>(checkpoint: &str, file: &str) -> Result<Vec<T>> {
    Ok(read_tensor(folder(checkpoint).join(file).with_extension("safetensors"), "hidden_states")?.0)
}

pub fn assert_close(given: &[Bf16], expected: &[f32], width: usize, tolerance: f32) {
    assert_eq!(given.len(), expected.len());
    for (token, (given, expected)) in given.chunks(width).zip(expected.chunks(width)).enumerate() {
        let error: f32 = given.iter().zip(expected).map(|(&a, b)| (f32::from(a) - b).powi(2)).sum();
        let relative = (error / expected.iter().map(|b| b * b).sum::<f32>()).sqrt();
        assert!(relative < tolerance, "token {token} is off by {relative}");
    }
}

/// Small enough that every format holds them, and F32 their sums of products, exactly.
pub fn integers(count: usize, seed: usize) -> Vec<f32> {
    (0..count).map(|index| ((index * index / 3 + index * 7 + seed) % 5) as f32 - 2.0).collect()
}

pub fn bf16(values: &[f32]) -> Vec<Bf16> {
    values.iter().copied().map(Bf16::from_f32).collect()
}

/// `a * b^T`, of rows of `k`.
pub fn product(a: &[f32], b: &[f32], k: usize) -> Vec<f32> {
    let dot = |x: &[f32], y: &[f32]| x.iter().zip(y).map(|(x, y)| x * y).sum::<f32>();
    a.chunks(k).flat_map(|row| b.chunks(k).map(move |column| dot(row, column))).collect()
}

pub struct Rank<'a> {
    pub index: usize,
    pub context: &'a Context,
    pub mesh: &'a Mesh<'a>,
    tickets: &'a Mutex<Vec<u8>>,
    barrier: &'a Barrier,
}

impl Rank<'_> {
    /// Connects the ranks, once all have made their plans and buffers.
    pub fn connect(&self) -> Result<Stream<'_>> {
        let stream = Stream::new(self.context)?;
        let all_gather = |mine: &[u8], all: &mut [u8]| {
            let mut tickets = self.tickets.lock().unwrap();
            tickets.resize(all.len(), 0);
            tickets[self.index * mine.len()..][..mine.len()].copy_from_slice(mine);
            drop(tickets);
            self.barrier.wait();
            all.copy_from_slice(&self.tickets.lock().unwrap());
            self.barrier.wait();
            true
        };
        unsafe { self.mesh.connect_with(all_gather) }?;
        self.barrier.wait();
        Ok(stream)
    }
}

/// Runs each rank on a thread, and joins their results.
pub fn on_two_ranks<T: Send>(work: impl Fn(&Rank) -> Result<Vec<T>> + Sync) -> Result<Vec<T>> {
    let _turn = take_turn();
    let is_cuda = Context::new(&ContextDesc::default())?.info().backend == Backend::Cuda;
    let (tickets, barrier) = (Mutex::new(Vec::new()), Barrier::new(2));
    let run = |index| {
        let context = Context::new(&ContextDesc { sm_budget: if is_cuda { 16 } else { 0 }, ..Default::default() })?;
        let mesh = Mesh::new(&context, &MeshDesc { rank: index, num_ranks: 2, ..Default::default() })?;
        work(&Rank { index, context: &context, mesh: &mesh, tickets: &tickets, barrier: &barrier })
    };
    thread::scope(|scope| {
        let second = scope.spawn(|| run(1));
        Ok(run(0)?.into_iter().chain(second.join().unwrap()?).collect())
    })
}
