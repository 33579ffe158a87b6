subdir('abi')

# Without these the library still builds, but its tests must not seem to pass.
gtest = dependency('gtest', required: wanted['tests'])
rapidcheck = meson.get_compiler('cpp').find_library('rapidcheck', has_headers: 'rapidcheck.h', required: wanted['tests'])
nlohmann_json = dependency('nlohmann_json', include_type: 'system', required: wanted['tests'])
if not (gtest.found() and rapidcheck.found() and nlohmann_json.found())
  complaint = 'The C++ suite needs GoogleTest, RapidCheck and nlohmann/json. Install them, or configure with -Dtests=disabled.'
  warning(complaint)
  test('suite', find_program('sh'), args: ['-c', 'echo "$0"; exit 1', complaint], verbose: true)
  subdir_done()
endif

test_include = include_directories('.')

# Each folder adds to these.
test_sources = []  # unoptimised, so that they compile quickly
test_bulk_sources = []  # optimised: whatever loops over whole tensors
test_dependencies = [shunt_dep, reference_dep, gtest, dependency('threads')]
test_programs = []  # targets that the suite runs
# Meson's default has malloc touch every page of the largest tests' blocks. The tests make their own memory dirty.
test_environment = environment({'MALLOC_PERTURB_': '0'})

subdir('support')
subdir('operands')
subdir('gemm')
subdir('route')
subdir('quantize')
subdir('dispatch')
subdir('moe')
subdir('collectives')
subdir('mesh')
subdir('hosts')
subdir('arguments')
subdir('runtime')
subdir('checkpoint')
subdir('cli')

# ThreadSanitizer must see how the tests' own threads synchronise. The other sanitizers watch the library alone, so
# their tests compile exactly as the release's do, and come from the compiler cache. So do the loops over whole tensors
# in every build: they take no part in synchronising, and would take most of ThreadSanitizer's time.
test_options = []
test_arguments = sanitizer_arguments
test_link_arguments = []
if sanitizers != 'none' and not sanitizers.contains('thread')
  test_options = ['b_sanitize=none']
  test_arguments = []
  test_link_arguments = ['-fsanitize=' + sanitizers]
endif

test_bulk = static_library(
  'test_bulk',
  test_bulk_sources,
  include_directories: [test_include, public_include],
  dependencies: gtest,
  override_options: ['optimization=2', 'b_sanitize=none'],
)
shunt_tests = executable(
  'shunt_tests',
  test_sources,
  include_directories: test_include,
  link_with: test_bulk,
  dependencies: test_dependencies,
  cpp_args: test_arguments,
  link_args: test_link_arguments,
  override_options: ['optimization=0'] + test_options,
)
test('suite', shunt_tests, args: '--jobs=0', env: test_environment, depends: test_programs, timeout: 0, verbose: true)
