/** The expert-parallel Mixture-of-Experts layer and its collectives for NVIDIA Hopper. */
module shunt {
  exports shunt;
}
