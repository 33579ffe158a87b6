gtest = dependency('gtest', required: get_option('tests'))
if not gtest.found()
  subdir_done()
endif

test_include = include_directories('.')

# Each folder adds to these.
test_sources = []  # unoptimised, so that they compile quickly
test_bulk_sources = []  # optimised: whatever loops over whole tensors
test_dependencies = [shunt_dep, gtest, dependency('threads')]
test_programs = []  # targets that the suite runs
test_environment = environment()

subdir('support')
subdir('reference')
subdir('operands')
subdir('gemm')
subdir('route')
subdir('quantize')
subdir('dispatch')
subdir('moe')
subdir('collectives')
subdir('mesh')
subdir('arguments')
subdir('runtime')
subdir('abi')
subdir('checkpoint')
subdir('cli')

test_bulk = static_library(
  'test_bulk',
  test_bulk_sources,
  include_directories: [test_include, public_include],
  dependencies: gtest,
  override_options: ['optimization=2'],
)
shunt_tests = executable(
  'shunt_tests',
  test_sources,
  include_directories: test_include,
  link_with: test_bulk,
  dependencies: test_dependencies,
  override_options: ['optimization=0'],
)
test('suite', shunt_tests, env: test_environment, depends: test_programs, timeout: 0, verbose: true)
