library_sources += files(
  'combine.cpp',
  'dispatch.cpp',
  'dispatcher.cpp',
  'experts.cpp',
  'footprint.cpp',
  'gemm.cpp',
  'gemm_config.cpp',
  'moe.cpp',
  'moe_layout.cpp',
  'operands.cpp',
  'plan.cpp',
  'quantize.cpp',
  'roles.cpp',
  'route.cpp',
  'router.cpp',
)

subdir('collectives')
