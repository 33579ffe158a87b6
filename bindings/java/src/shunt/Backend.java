package shunt;

/** AUTO is CUDA on a Hopper GPU, and else the CPU. CUDA takes any GPU from Ampere on. */
public enum Backend { AUTO, CUDA, CPU }
