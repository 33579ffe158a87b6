//! The crate's objects with no lifetime parameter, for an engine to keep in its own structs.
//!
//! Each is the type of the same name at the crate's root, so the same constructors make it.
//!
//! ```
//! use shunt::{owned, Checkpoint, Context, MoeDesc};
//! # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../tests/data/checkpoints/qwen3_moe");
//!
//! struct Model {
//!     moe: owned::Moe,
//!     layer: owned::Layer,
//!     context: Context,
//! }
//!
//! let (context, checkpoint) = (Context::new(&Default::default())?, Checkpoint::open(folder)?);
//! let moe = owned::Moe::new(&context, None, &MoeDesc { max_tokens: 4, ..checkpoint.describe(0)? })?;
//! let model = std::sync::Arc::new(Model { moe, layer: checkpoint.load(&context, &Default::default())?, context });
//! assert_eq!(std::thread::spawn(move || model.moe.local_slots()).join().unwrap()?, 8);
//! # Ok::<(), shunt::Error>(())
//! ```

pub type AllGather = crate::AllGather<'static>;
pub type AllReduce = crate::AllReduce<'static>;
pub type Buffer<T> = crate::Buffer<'static, T>;
pub type Combine = crate::Combine<'static>;
pub type Dispatch = crate::Dispatch<'static>;
pub type Event = crate::Event<'static>;
pub type Gemm = crate::Gemm<'static>;
pub type GemmReduceScatter = crate::GemmReduceScatter<'static>;
pub type Layer = crate::Layer<'static>;
pub type Mesh = crate::Mesh<'static>;
pub type Moe = crate::Moe<'static>;
pub type Quantize = crate::Quantize<'static>;
pub type ReduceScatter = crate::ReduceScatter<'static>;
pub type Route = crate::Route<'static>;
pub type Stream = crate::Stream<'static>;
