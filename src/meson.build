source_include = include_directories('.')

# Each layer adds its own files and dependencies.
library_sources = []
library_parts = []
cuda_arguments = []
library_dependencies = [
  dependency('threads'),
  dependency('dl'),
  dependency('fmt').partial_dependency(compile_args: true, includes: true),
]

subdir('core')
subdir('transport')
subdir('cpu')
if has_cuda
  subdir('cuda')
endif
subdir('ops')
subdir('checkpoint')
subdir('api')

version_script = files('api/shunt.map')
libshunt = shared_library(
  'shunt',
  library_sources,
  include_directories: [public_include, source_include],
  dependencies: library_dependencies,
  # A new code type, scale type or mode must reach every switch on it.
  cpp_args: ['-Werror=switch', '-DSHUNT_HAS_CUDA=@0@'.format(has_cuda.to_int())] + sanitizer_arguments,
  cuda_args: cuda_arguments,
  # nodelete: a thread that NCCL holds up outlives its mesh, and its code must outlive dlclose.
  link_args: ['-Wl,--version-script=' + version_script[0].full_path(), '-Wl,-z,nodelete'],
  link_whole: library_parts,
  link_depends: version_script,
  link_language: 'cpp',
  version: meson.project_version(),
  install: true,
)
shunt_dep = declare_dependency(link_with: libshunt, include_directories: public_include)

subdir('cli')
