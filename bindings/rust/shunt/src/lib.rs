//! The expert-parallel Mixture-of-Experts layer and its collectives for NVIDIA GPUs.
//!
//! Work is queued inside [`Stream::scope`], which borrows plans and buffers until the work has run. Every call checks
//! its buffers' lengths and element types. `<shunt/capi.h>` documents each field; as there, 0 is the default.
//! To keep plans, layers and meshes in a struct, or to share them between threads, see [`owned`].
//!
//! ```
//! use shunt::{Checkpoint, Context, DType, LayerDesc, Moe, MoeArgs, MoeDesc, Stream};
//! # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../tests/data/checkpoints/qwen3_moe");
//!
//! let context = Context::new(&Default::default())?;
//! let checkpoint = Checkpoint::open(folder)?;
//! let layer = checkpoint.load(&context, &LayerDesc::default())?;
//! let desc = MoeDesc { max_tokens: 4, dtype: DType::F32, ..checkpoint.describe(0)? };
//! let moe = Moe::new(&context, None, &desc)?;
//!
//! let x = context.upload(&vec![1.0f32; 4 * desc.hidden])?;
//! let (mut y, mut workspace) = (context.zeros::<f32>(x.len())?, moe.workspace()?);
//! Stream::new(&context)?.scope(|queue| {
//!     let args = MoeArgs { num_tokens: 4, input: x.view(), output: y.view_mut(), ..Default::default() };
//!     moe.execute(queue, &layer, &args, workspace.view_mut())
//! })?;
//! assert!(y.to_vec()?.iter().any(|&value| value != 0.0));
//! # Ok::<(), shunt::Error>(())
//! ```
#![deny(unsafe_op_in_unsafe_fn)]

#[macro_use]
mod native;

mod blocks;
mod buffer;
mod checkpoint;
mod collectives;
mod context;
mod element;
mod enums;
mod error;
mod exchange;
mod format;
mod gemm;
mod mesh;
mod moe;
mod operands;
pub mod owned;
mod plan;
mod steps;
mod stream;
mod view;

pub use shunt_sys as sys;

pub use blocks::*;
pub use buffer::*;
pub use checkpoint::*;
pub use collectives::*;
pub use context::*;
pub use element::*;
pub use enums::*;
pub use error::*;
pub use exchange::*;
pub use format::*;
pub use gemm::*;
pub use mesh::*;
pub use moe::*;
pub use operands::*;
pub use plan::*;
pub use steps::*;
pub use stream::*;
pub use view::*;
