//! The enumerations of capi.h.

enumeration! {
    /// Why a call failed.
    ErrorKind {
        Internal = SHUNT_ERROR_INTERNAL,
        InvalidArgument = SHUNT_ERROR_INVALID_ARGUMENT,
        Unsupported = SHUNT_ERROR_UNSUPPORTED,
        OutOfMemory = SHUNT_ERROR_OUT_OF_MEMORY,
        File = SHUNT_ERROR_FILE,
        Backend = SHUNT_ERROR_BACKEND,
        Mismatch = SHUNT_ERROR_MISMATCH,
        BadInput = SHUNT_ERROR_BAD_INPUT,
        Overflow = SHUNT_ERROR_OVERFLOW,
        Timeout = SHUNT_ERROR_TIMEOUT,
        Aborted = SHUNT_ERROR_ABORTED,
    }
}

enumeration! {
    /// The type of tokens and results.
    DType {
        Bf16 = SHUNT_DTYPE_BF16,
        F16 = SHUNT_DTYPE_F16,
        F32 = SHUNT_DTYPE_F32,
    }
}

enumeration! {
    /// How the operands of a GEMM are stored. `Packed` and `W4a8` are opaque orders of the codes, which
    /// [`Queue::pack`](crate::Queue::pack) makes. `W4a8` multiplies FP8 activations.
    Format {
        Bf16 = SHUNT_FORMAT_BF16,
        Fp8 = SHUNT_FORMAT_FP8,
        Mxfp8 = SHUNT_FORMAT_MXFP8,
        Mxfp4 = SHUNT_FORMAT_MXFP4,
        Nvfp4 = SHUNT_FORMAT_NVFP4,
        Fp8Row = SHUNT_FORMAT_FP8_ROW,
        Int4G32 = SHUNT_FORMAT_INT4_G32,
        Int4G64 = SHUNT_FORMAT_INT4_G64,
        Int4G128 = SHUNT_FORMAT_INT4_G128,
        Mxfp4Packed = SHUNT_FORMAT_MXFP4_PACKED,
        Nvfp4Packed = SHUNT_FORMAT_NVFP4_PACKED,
        Int4G32Packed = SHUNT_FORMAT_INT4_G32_PACKED,
        Int4G64Packed = SHUNT_FORMAT_INT4_G64_PACKED,
        Int4G128Packed = SHUNT_FORMAT_INT4_G128_PACKED,
        Mxfp4W4a8 = SHUNT_FORMAT_MXFP4_W4A8,
        Nvfp4W4a8 = SHUNT_FORMAT_NVFP4_W4A8,
        Int4G32W4a8 = SHUNT_FORMAT_INT4_G32_W4A8,
        Int4G64W4a8 = SHUNT_FORMAT_INT4_G64_W4A8,
        Int4G128W4a8 = SHUNT_FORMAT_INT4_G128_W4A8,
    }
}

enumeration! {
    /// A choice that the planner makes unless told.
    Toggle {
        Auto = SHUNT_TOGGLE_AUTO,
        On = SHUNT_TOGGLE_ON,
        Off = SHUNT_TOGGLE_OFF,
    }
}

enumeration! {
    /// `Auto` is CUDA on a Hopper GPU, and else the CPU. `Cuda` takes any GPU from Ampere on.
    Backend {
        Auto = SHUNT_BACKEND_AUTO,
        Cuda = SHUNT_BACKEND_CUDA,
        Cpu = SHUNT_BACKEND_CPU,
    }
}

enumeration! {
    /// Which kernels run. `Auto` is `Portable` on any GPU but Hopper.
    CodePath {
        Auto = SHUNT_CODE_PATH_AUTO,
        Hopper = SHUNT_CODE_PATH_HOPPER,
        Portable = SHUNT_CODE_PATH_PORTABLE,
    }
}

enumeration! {
    /// Both the host and queued work can address `PinnedHost`.
    Memory {
        Device = SHUNT_MEMORY_DEVICE,
        PinnedHost = SHUNT_MEMORY_PINNED_HOST,
    }
}

enumeration! {
    /// How ranks reach each other.
    Transport {
        Auto = SHUNT_TRANSPORT_AUTO,
        Peer = SHUNT_TRANSPORT_PEER,
        Nccl = SHUNT_TRANSPORT_NCCL,
    }
}

enumeration! {
    /// Where the groups of a GEMM lie.
    GemmLayout {
        Ragged = SHUNT_GEMM_LAYOUT_RAGGED,
        Masked = SHUNT_GEMM_LAYOUT_MASKED,
        General = SHUNT_GEMM_LAYOUT_GENERAL,
    }
}

enumeration! {
    /// Whether a GEMM stores its result or adds it.
    Epilogue {
        Store = SHUNT_EPILOGUE_STORE,
        Reduce = SHUNT_EPILOGUE_REDUCE,
    }
}

enumeration! {
    /// What turns logits into scores.
    Scoring {
        Softmax = SHUNT_SCORING_SOFTMAX,
        Sigmoid = SHUNT_SCORING_SIGMOID,
        SqrtSoftplus = SHUNT_SCORING_SQRT_SOFTPLUS,
    }
}

enumeration! {
    /// Whether a group of experts is ranked by the sum of its two best scores, or by its best.
    GroupRanking {
        BestTwo = SHUNT_GROUP_RANKING_BEST_TWO,
        Best = SHUNT_GROUP_RANKING_BEST,
    }
}

enumeration! {
    /// Both halves of an exchange, or one.
    Phase {
        Both = SHUNT_PHASE_BOTH,
        Send = SHUNT_PHASE_SEND,
        Receive = SHUNT_PHASE_RECEIVE,
    }
}

enumeration! {
    /// What joins an expert's gate and up projections.
    Activation {
        Swiglu = SHUNT_ACTIVATION_SWIGLU,
        Geglu = SHUNT_ACTIVATION_GEGLU,
        GegluTanh = SHUNT_ACTIVATION_GEGLU_TANH,
        GptOss = SHUNT_ACTIVATION_GPT_OSS,
        SwigluCapped = SHUNT_ACTIVATION_SWIGLU_CAPPED,
        Situ = SHUNT_ACTIVATION_SITU,
        Relu2 = SHUNT_ACTIVATION_RELU2,
    }
}

enumeration! {
    /// Whether a choice's weight multiplies the expert's output, or its input.
    Weighting {
        Output = SHUNT_WEIGHTING_OUTPUT,
        Input = SHUNT_WEIGHTING_INPUT,
    }
}

enumeration! {
    /// `Ordered` gives the same bits on every run; `Reduce` takes less workspace.
    CombineMode {
        Ordered = SHUNT_COMBINE_ORDERED,
        Reduce = SHUNT_COMBINE_REDUCE,
    }
}

enumeration! {
    /// Whether each rank has its own tokens, or all have the same.
    TokenMode {
        Sharded = SHUNT_TOKENS_SHARDED,
        Replicated = SHUNT_TOKENS_REPLICATED,
        ReplicatedScatter = SHUNT_TOKENS_REPLICATED_SCATTER,
    }
}

enumeration! {
    /// Which ranks form a group: all, each column (`Axis0`) or each row (`Axis1`).
    ClusterAxis {
        None = SHUNT_CLUSTER_AXIS_NONE,
        Axis0 = SHUNT_CLUSTER_AXIS_0,
        Axis1 = SHUNT_CLUSTER_AXIS_1,
    }
}

enumeration! {
    /// The schedule of an all-gather.
    Topology {
        Auto = SHUNT_TOPOLOGY_AUTO,
        Ring = SHUNT_TOPOLOGY_RING,
        Linear = SHUNT_TOPOLOGY_LINEAR,
        Direct = SHUNT_TOPOLOGY_DIRECT,
    }
}
