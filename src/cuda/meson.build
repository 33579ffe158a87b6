cuda_arguments = [
  '-std=c++20',
  '-gencode=arch=compute_90a,code=sm_90a',
  '--expt-relaxed-constexpr',
  '-Xcompiler=-fvisibility=hidden,-Wno-missing-field-initializers',
]
if get_option('cutlass_include') != ''
  cuda_arguments += ['-isystem', get_option('cutlass_include')]
endif

library_dependencies += dependency('cuda', version: '>=13', modules: ['cudart_static'], static: true, include_type: 'system')
library_sources += files('device.cpp', 'runtime.cpp')

subdir('kernels')
subdir('collectives')
