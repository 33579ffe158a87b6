test_sources += files(
  'abort_test.cpp',
  'allocation_test.cpp',
  'connect_test.cpp',
  'failure_test.cpp',
  'fallback_test.cpp',
  'hidden_gpus_test.cpp',
  'limits_test.cpp',
  'nccl_absence_test.cpp',
  'nccl_calls.cpp',
  'nccl_test.cpp',
  'process_test.cpp',
  'processes.cpp',
  'round_trip.cpp',
  'sizes_test.cpp',
  'token_limit_test.cpp',
  'workloads.cpp',
)

# Some tests are of the choice of transport, which the library does not export.
test_sources += files(
  '../../src/core/base/error.cpp',
  '../../src/transport/connect/hidden_gpus.cpp',
  '../../src/transport/connect/identity.cpp',
  '../../src/transport/connect/topology.cpp',
  '../../src/transport/hosts.cpp',
  '../../src/transport/nccl/rails.cpp',
)
test_dependencies += [dependency('dl'), dependency('fmt').partial_dependency(compile_args: true, includes: true)]

fake_nvml = shared_module('fake_nvml', 'fake_nvml.cpp', override_options: ['optimization=0', 'b_sanitize=none'])
test_programs += fake_nvml
test_environment.set('SHUNT_TEST_NVML', fake_nvml.full_path())
