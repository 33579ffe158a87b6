test_sources += files(
  'connect_test.cpp',
  'failure_test.cpp',
  'nccl_test.cpp',
  'process_test.cpp',
  'processes.cpp',
  'workloads.cpp',
)
test_dependencies += dependency('dl')
