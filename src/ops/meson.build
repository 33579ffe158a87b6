library_sources += files(
  'common/operands.cpp',
  'common/overlap_check.cpp',
  'common/plan.cpp',
  'gemm/config.cpp',
  'gemm/gemm.cpp',
  'gemm/sm90_config.cpp',
  'moe/combine.cpp',
  'moe/combiner.cpp',
  'moe/decoder.cpp',
  'moe/dispatch.cpp',
  'moe/dispatcher.cpp',
  'moe/experts.cpp',
  'moe/moe.cpp',
  'moe/moe_layout.cpp',
  'moe/quantize.cpp',
  'moe/roles.cpp',
  'moe/route.cpp',
  'moe/router.cpp',
)

subdir('collectives')
