/** The expert-parallel Mixture-of-Experts layer and its collectives for NVIDIA GPUs. */
module shunt {
  exports shunt;
}
