//! Each test runs on the default backend: CUDA on a Hopper GPU, and else the CPU.

mod elements;
mod errors;
mod layer;
mod owned;
mod ranks;
mod steps;
mod support;
