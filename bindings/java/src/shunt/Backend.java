package shunt;

/** AUTO is CUDA on a Hopper GPU, and else the CPU. */
public enum Backend { AUTO, CUDA, CPU }
