test_sources += files(
  'allocation_test.cpp',
  'connect_test.cpp',
  'failure_test.cpp',
  'nccl_absence_test.cpp',
  'nccl_calls.cpp',
  'nccl_test.cpp',
  'process_test.cpp',
  'processes.cpp',
  'sizes_test.cpp',
  'workloads.cpp',
)
test_dependencies += dependency('dl')
