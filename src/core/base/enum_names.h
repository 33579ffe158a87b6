// The constants of the ABI's enums, by name. Checks take the known values from here, and messages their names.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "capi.h"

namespace shunt {

struct EnumNames {
  using Constant = std::pair<int32_t, const char*>;  // the name is null after the enum's last constant

  std::array<Constant, 24> constants;

  // A static string, so that naming a value allocates nothing. It is null if the enum has no such value.
  constexpr const char* of(int64_t value) const {
    for (const auto& [known, name] : constants) {
      if (known == value) return name;
    }
    return nullptr;
  }
};

#define SHUNT_NAMED(constant) EnumNames::Constant(constant, #constant)

inline constexpr EnumNames kActivationNames{{SHUNT_NAMED(SHUNT_ACTIVATION_SWIGLU), SHUNT_NAMED(SHUNT_ACTIVATION_GEGLU),
                                             SHUNT_NAMED(SHUNT_ACTIVATION_GEGLU_TANH),
                                             SHUNT_NAMED(SHUNT_ACTIVATION_GPT_OSS),
                                             SHUNT_NAMED(SHUNT_ACTIVATION_SWIGLU_CAPPED),
                                             SHUNT_NAMED(SHUNT_ACTIVATION_SITU), SHUNT_NAMED(SHUNT_ACTIVATION_RELU2)}};
inline constexpr EnumNames kBackendNames{
    {SHUNT_NAMED(SHUNT_BACKEND_AUTO), SHUNT_NAMED(SHUNT_BACKEND_CUDA), SHUNT_NAMED(SHUNT_BACKEND_CPU)}};
inline constexpr EnumNames kClusterAxisNames{
    {SHUNT_NAMED(SHUNT_CLUSTER_AXIS_NONE), SHUNT_NAMED(SHUNT_CLUSTER_AXIS_0), SHUNT_NAMED(SHUNT_CLUSTER_AXIS_1)}};
inline constexpr EnumNames kCodePathNames{
    {SHUNT_NAMED(SHUNT_CODE_PATH_AUTO), SHUNT_NAMED(SHUNT_CODE_PATH_HOPPER), SHUNT_NAMED(SHUNT_CODE_PATH_PORTABLE)}};
inline constexpr EnumNames kCombineModeNames{{SHUNT_NAMED(SHUNT_COMBINE_ORDERED), SHUNT_NAMED(SHUNT_COMBINE_REDUCE)}};
inline constexpr EnumNames kDtypeNames{
    {SHUNT_NAMED(SHUNT_DTYPE_BF16), SHUNT_NAMED(SHUNT_DTYPE_F16), SHUNT_NAMED(SHUNT_DTYPE_F32)}};
inline constexpr EnumNames kEpilogueNames{{SHUNT_NAMED(SHUNT_EPILOGUE_STORE), SHUNT_NAMED(SHUNT_EPILOGUE_REDUCE)}};
inline constexpr EnumNames kFormatNames{
    {SHUNT_NAMED(SHUNT_FORMAT_BF16), SHUNT_NAMED(SHUNT_FORMAT_FP8), SHUNT_NAMED(SHUNT_FORMAT_MXFP8),
     SHUNT_NAMED(SHUNT_FORMAT_MXFP4), SHUNT_NAMED(SHUNT_FORMAT_NVFP4), SHUNT_NAMED(SHUNT_FORMAT_FP8_ROW),
     SHUNT_NAMED(SHUNT_FORMAT_INT4_G32), SHUNT_NAMED(SHUNT_FORMAT_INT4_G64), SHUNT_NAMED(SHUNT_FORMAT_INT4_G128),
     SHUNT_NAMED(SHUNT_FORMAT_MXFP4_PACKED), SHUNT_NAMED(SHUNT_FORMAT_NVFP4_PACKED),
     SHUNT_NAMED(SHUNT_FORMAT_INT4_G32_PACKED), SHUNT_NAMED(SHUNT_FORMAT_INT4_G64_PACKED),
     SHUNT_NAMED(SHUNT_FORMAT_INT4_G128_PACKED), SHUNT_NAMED(SHUNT_FORMAT_MXFP4_W4A8),
     SHUNT_NAMED(SHUNT_FORMAT_NVFP4_W4A8), SHUNT_NAMED(SHUNT_FORMAT_INT4_G32_W4A8),
     SHUNT_NAMED(SHUNT_FORMAT_INT4_G64_W4A8), SHUNT_NAMED(SHUNT_FORMAT_INT4_G128_W4A8)}};
inline constexpr EnumNames kGemmLayoutNames{{SHUNT_NAMED(SHUNT_GEMM_LAYOUT_RAGGED),
                                             SHUNT_NAMED(SHUNT_GEMM_LAYOUT_MASKED),
                                             SHUNT_NAMED(SHUNT_GEMM_LAYOUT_GENERAL)}};
inline constexpr EnumNames kGroupRankingNames{
    {SHUNT_NAMED(SHUNT_GROUP_RANKING_BEST_TWO), SHUNT_NAMED(SHUNT_GROUP_RANKING_BEST)}};
inline constexpr EnumNames kIndexTypeNames{
    {SHUNT_NAMED(SHUNT_INDEX_I32), SHUNT_NAMED(SHUNT_INDEX_U32), SHUNT_NAMED(SHUNT_INDEX_I64)}};
inline constexpr EnumNames kMemoryNames{{SHUNT_NAMED(SHUNT_MEMORY_DEVICE), SHUNT_NAMED(SHUNT_MEMORY_PINNED_HOST)}};
inline constexpr EnumNames kPhaseNames{
    {SHUNT_NAMED(SHUNT_PHASE_BOTH), SHUNT_NAMED(SHUNT_PHASE_SEND), SHUNT_NAMED(SHUNT_PHASE_RECEIVE)}};
inline constexpr EnumNames kRealTypeNames{
    {SHUNT_NAMED(SHUNT_REAL_F32), SHUNT_NAMED(SHUNT_REAL_BF16), SHUNT_NAMED(SHUNT_REAL_F16)}};
inline constexpr EnumNames kScoringNames{
    {SHUNT_NAMED(SHUNT_SCORING_SOFTMAX), SHUNT_NAMED(SHUNT_SCORING_SIGMOID), SHUNT_NAMED(SHUNT_SCORING_SQRT_SOFTPLUS)}};
inline constexpr EnumNames kToggleNames{
    {SHUNT_NAMED(SHUNT_TOGGLE_AUTO), SHUNT_NAMED(SHUNT_TOGGLE_ON), SHUNT_NAMED(SHUNT_TOGGLE_OFF)}};
inline constexpr EnumNames kTokenModeNames{{SHUNT_NAMED(SHUNT_TOKENS_SHARDED), SHUNT_NAMED(SHUNT_TOKENS_REPLICATED),
                                            SHUNT_NAMED(SHUNT_TOKENS_REPLICATED_SCATTER)}};
inline constexpr EnumNames kTopologyNames{{SHUNT_NAMED(SHUNT_TOPOLOGY_AUTO), SHUNT_NAMED(SHUNT_TOPOLOGY_RING),
                                           SHUNT_NAMED(SHUNT_TOPOLOGY_LINEAR), SHUNT_NAMED(SHUNT_TOPOLOGY_DIRECT)}};
inline constexpr EnumNames kTransportNames{
    {SHUNT_NAMED(SHUNT_TRANSPORT_AUTO), SHUNT_NAMED(SHUNT_TRANSPORT_PEER), SHUNT_NAMED(SHUNT_TRANSPORT_NCCL)}};
inline constexpr EnumNames kWeightingNames{{SHUNT_NAMED(SHUNT_WEIGHTING_OUTPUT), SHUNT_NAMED(SHUNT_WEIGHTING_INPUT)}};

#undef SHUNT_NAMED

}  // namespace shunt
