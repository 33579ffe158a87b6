test_bulk_sources += files('fused_trial.cpp', 'gather_trial.cpp', 'scatter_trial.cpp', 'trial.cpp')
test_sources += files(
  'all_gather_test.cpp',
  'all_reduce_test.cpp',
  'arguments_test.cpp',
  'gemm_reduce_scatter_test.cpp',
  'in_place_test.cpp',
  'reduce_scatter_test.cpp',
  'sequence_test.cpp',
)
