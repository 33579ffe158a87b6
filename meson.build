project(
  'shunt',
  'c',
  'cpp',
  version: '1.1.0',
  meson_version: '>=1.7',
  default_options: ['buildtype=release', 'b_ndebug=if-release', 'c_std=c99', 'cpp_std=c++20', 'warning_level=2'],
)

has_cuda = add_languages('cuda', native: false, required: get_option('cuda'))

add_project_arguments('-DSHUNT_HAS_CUDA=@0@'.format(has_cuda.to_int()), '-Wno-missing-field-initializers', language: 'cpp')
# The CPU backend's bits must not depend on whether the processor can fuse; without traps, selects vectorise.
add_project_arguments('-ffp-contract=off', '-fno-trapping-math', language: 'cpp')

public_include = include_directories('include')

subdir('src')
subdir('pkgconfig')
subdir('bindings')
subdir('tests')
