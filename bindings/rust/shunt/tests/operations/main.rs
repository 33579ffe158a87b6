//! Each test runs on the default backend: CUDA on a Hopper GPU, and else the CPU.

mod errors;
mod layer;
mod ranks;
mod steps;
mod support;
