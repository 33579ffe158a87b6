"""The enumerations of capi.h."""

from enum import IntEnum

from . import _capi


class Status(IntEnum):
    """Why a call failed."""

    INVALID_ARGUMENT = _capi.SHUNT_ERROR_INVALID_ARGUMENT
    UNSUPPORTED = _capi.SHUNT_ERROR_UNSUPPORTED
    OUT_OF_MEMORY = _capi.SHUNT_ERROR_OUT_OF_MEMORY
    FILE = _capi.SHUNT_ERROR_FILE
    BACKEND = _capi.SHUNT_ERROR_BACKEND
    MISMATCH = _capi.SHUNT_ERROR_MISMATCH
    BAD_INPUT = _capi.SHUNT_ERROR_BAD_INPUT
    OVERFLOW = _capi.SHUNT_ERROR_OVERFLOW
    TIMEOUT = _capi.SHUNT_ERROR_TIMEOUT
    ABORTED = _capi.SHUNT_ERROR_ABORTED
    INTERNAL = _capi.SHUNT_ERROR_INTERNAL


class DType(IntEnum):
    """The type of tokens and results."""

    BF16 = _capi.SHUNT_DTYPE_BF16
    F16 = _capi.SHUNT_DTYPE_F16
    F32 = _capi.SHUNT_DTYPE_F32


class Format(IntEnum):
    """How the operands of a GEMM are stored. Those from FP8_ROW on are for weights only.

    PACKED and W4A8 are opaque orders of the codes, which `pack_weights` makes. W4A8 multiplies FP8 activations.
    """

    BF16 = _capi.SHUNT_FORMAT_BF16
    FP8 = _capi.SHUNT_FORMAT_FP8
    MXFP8 = _capi.SHUNT_FORMAT_MXFP8
    MXFP4 = _capi.SHUNT_FORMAT_MXFP4
    NVFP4 = _capi.SHUNT_FORMAT_NVFP4
    FP8_ROW = _capi.SHUNT_FORMAT_FP8_ROW
    INT4_G32 = _capi.SHUNT_FORMAT_INT4_G32
    INT4_G64 = _capi.SHUNT_FORMAT_INT4_G64
    INT4_G128 = _capi.SHUNT_FORMAT_INT4_G128
    MXFP4_PACKED = _capi.SHUNT_FORMAT_MXFP4_PACKED
    NVFP4_PACKED = _capi.SHUNT_FORMAT_NVFP4_PACKED
    INT4_G32_PACKED = _capi.SHUNT_FORMAT_INT4_G32_PACKED
    INT4_G64_PACKED = _capi.SHUNT_FORMAT_INT4_G64_PACKED
    INT4_G128_PACKED = _capi.SHUNT_FORMAT_INT4_G128_PACKED
    MXFP4_W4A8 = _capi.SHUNT_FORMAT_MXFP4_W4A8
    NVFP4_W4A8 = _capi.SHUNT_FORMAT_NVFP4_W4A8
    INT4_G32_W4A8 = _capi.SHUNT_FORMAT_INT4_G32_W4A8
    INT4_G64_W4A8 = _capi.SHUNT_FORMAT_INT4_G64_W4A8
    INT4_G128_W4A8 = _capi.SHUNT_FORMAT_INT4_G128_W4A8


class Toggle(IntEnum):
    """A choice that the planner makes unless told."""

    AUTO = _capi.SHUNT_TOGGLE_AUTO
    ON = _capi.SHUNT_TOGGLE_ON
    OFF = _capi.SHUNT_TOGGLE_OFF


class Backend(IntEnum):
    """AUTO is CUDA on a Hopper GPU, and else the CPU. CUDA takes any GPU from Ampere on."""

    AUTO = _capi.SHUNT_BACKEND_AUTO
    CUDA = _capi.SHUNT_BACKEND_CUDA
    CPU = _capi.SHUNT_BACKEND_CPU


class CodePath(IntEnum):
    """Which kernels run. AUTO is PORTABLE on any GPU but Hopper."""

    AUTO = _capi.SHUNT_CODE_PATH_AUTO
    HOPPER = _capi.SHUNT_CODE_PATH_HOPPER
    PORTABLE = _capi.SHUNT_CODE_PATH_PORTABLE


class Memory(IntEnum):
    """Both the host and queued work can address PINNED_HOST."""

    DEVICE = _capi.SHUNT_MEMORY_DEVICE
    PINNED_HOST = _capi.SHUNT_MEMORY_PINNED_HOST


class Transport(IntEnum):
    """How ranks reach each other."""

    AUTO = _capi.SHUNT_TRANSPORT_AUTO
    PEER = _capi.SHUNT_TRANSPORT_PEER
    NCCL = _capi.SHUNT_TRANSPORT_NCCL


class GemmLayout(IntEnum):
    """Where the groups of a GEMM lie."""

    RAGGED = _capi.SHUNT_GEMM_LAYOUT_RAGGED
    MASKED = _capi.SHUNT_GEMM_LAYOUT_MASKED
    GENERAL = _capi.SHUNT_GEMM_LAYOUT_GENERAL


class Epilogue(IntEnum):
    """Whether a GEMM stores its result or adds it."""

    STORE = _capi.SHUNT_EPILOGUE_STORE
    REDUCE = _capi.SHUNT_EPILOGUE_REDUCE


class Scoring(IntEnum):
    """What turns logits into scores."""

    SOFTMAX = _capi.SHUNT_SCORING_SOFTMAX
    SIGMOID = _capi.SHUNT_SCORING_SIGMOID
    SQRT_SOFTPLUS = _capi.SHUNT_SCORING_SQRT_SOFTPLUS


class GroupRanking(IntEnum):
    """Whether a group of experts is ranked by the sum of its two best scores, or by its best."""

    BEST_TWO = _capi.SHUNT_GROUP_RANKING_BEST_TWO
    BEST = _capi.SHUNT_GROUP_RANKING_BEST


class Phase(IntEnum):
    """Both halves of an exchange, or one."""

    BOTH = _capi.SHUNT_PHASE_BOTH
    SEND = _capi.SHUNT_PHASE_SEND
    RECEIVE = _capi.SHUNT_PHASE_RECEIVE


class Activation(IntEnum):
    """What joins an expert's gate and up projections. RELU2 takes no gate."""

    SWIGLU = _capi.SHUNT_ACTIVATION_SWIGLU
    GEGLU = _capi.SHUNT_ACTIVATION_GEGLU
    GEGLU_TANH = _capi.SHUNT_ACTIVATION_GEGLU_TANH
    GPT_OSS = _capi.SHUNT_ACTIVATION_GPT_OSS
    SWIGLU_CAPPED = _capi.SHUNT_ACTIVATION_SWIGLU_CAPPED
    SITU = _capi.SHUNT_ACTIVATION_SITU
    RELU2 = _capi.SHUNT_ACTIVATION_RELU2


class Weighting(IntEnum):
    """Whether a choice's weight multiplies its expert's output or its input."""

    OUTPUT = _capi.SHUNT_WEIGHTING_OUTPUT
    INPUT = _capi.SHUNT_WEIGHTING_INPUT


class CombineMode(IntEnum):
    """ORDERED gives the same bits on every run; REDUCE takes less workspace."""

    ORDERED = _capi.SHUNT_COMBINE_ORDERED
    REDUCE = _capi.SHUNT_COMBINE_REDUCE


class TokenMode(IntEnum):
    """Whether each rank has its own tokens, or all have the same."""

    SHARDED = _capi.SHUNT_TOKENS_SHARDED
    REPLICATED = _capi.SHUNT_TOKENS_REPLICATED
    REPLICATED_SCATTER = _capi.SHUNT_TOKENS_REPLICATED_SCATTER


class ClusterAxis(IntEnum):
    """Which ranks form a group: all, each column (AXIS_0) or each row (AXIS_1)."""

    NONE = _capi.SHUNT_CLUSTER_AXIS_NONE
    AXIS_0 = _capi.SHUNT_CLUSTER_AXIS_0
    AXIS_1 = _capi.SHUNT_CLUSTER_AXIS_1


class Topology(IntEnum):
    """The schedule of an all-gather."""

    AUTO = _capi.SHUNT_TOPOLOGY_AUTO
    RING = _capi.SHUNT_TOPOLOGY_RING
    LINEAR = _capi.SHUNT_TOPOLOGY_LINEAR
    DIRECT = _capi.SHUNT_TOPOLOGY_DIRECT
