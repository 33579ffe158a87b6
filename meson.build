project(
  'shunt',
  'c',
  'cpp',
  version: '1.1.0',
  meson_version: '>=1.7',
  default_options: ['buildtype=release', 'b_ndebug=if-release', 'c_std=c99', 'cpp_std=c++20', 'warning_level=2'],
)

has_cuda = add_languages('cuda', native: false, required: get_option('cuda'))

add_project_arguments('-Wno-missing-field-initializers', language: 'cpp')
# The CPU backend's bits must not depend on whether the processor can fuse; without traps, selects vectorise.
add_project_arguments('-ffp-contract=off', '-fno-trapping-math', language: 'cpp')

# Arguments that differ between builds are given to single targets, so that a compiler cache can share the others' objects.
sanitizers = get_option('b_sanitize')
sanitizer_arguments = []
if sanitizers != 'none' and not get_option('debug')
  sanitizer_arguments = ['-g1', '-UNDEBUG', '-D_GLIBCXX_ASSERTIONS']
endif

# A parent project gets only the parts that it asks for.
wanted = {}
foreach feature : ['java', 'python', 'rust', 'tests']
  wanted += {feature: get_option(feature).disable_auto_if(meson.is_subproject())}
endforeach
has_tests = wanted['tests'].allowed()

public_include = include_directories('include')

subdir('tests/reference')
subdir('src')
subdir('pkgconfig')
subdir('bindings')
subdir('bench')
if has_tests
  subdir('tests')
endif
