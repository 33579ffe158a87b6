cuda_arguments = [
  '-std=c++20',
  '--expt-relaxed-constexpr',
  '-Xcompiler=-fvisibility=hidden,-Werror=switch,-Wno-missing-field-initializers',
]

cutlass_include = get_option('cutlass_include')
if cutlass_include == ''
  search = run_command(find_program('python3'), files('../../scripts/find-cutlass'), check: false)
  cutlass_include = search.stdout().strip()
endif
if cutlass_include not in ['', '/usr/include']
  cuda_arguments += ['-isystem', cutlass_include]
endif
if not import('fs').is_file(cutlass_include / 'cutlass/version.h')
  assert(
    cutlass_include == '' and meson.get_compiler('cpp').has_header('cutlass/version.h'),
    'The headers of CUTLASS 4 were not found. Run "pip install --no-deps nvidia-cutlass==4.2.0.0", or set CUTLASS_PATH, '
    + 'or give -Dcutlass_include the folder that holds cute/ and cutlass/. -Dcuda=disabled builds the CPU backend alone.',
  )
endif

library_dependencies += dependency('cuda', version: '>=13', modules: ['cudart_static'], static: true, include_type: 'system')
library_sources += files(
  'device.cpp',
  'moe/combine.cu',
  'moe/dispatch.cu',
  'moe/relay.cu',
  'moe/route_and_sort.cu',
  'moe/row_sums.cu',
  'moe/signal.cu',
  'moe/small_dispatch.cu',
  'runtime.cpp',
  'weights/pack.cu',
  'weights/transpose.cu',
)
subdir('collectives')

# `shared` is what the kernels above are compiled to, and `own` the architecture's own. Cards after Ada compile the PTX.
# Hopper, when it is asked for the portable path, runs machine code from that same PTX.
architectures = {
  'sm_80': {
    'shared': '-gencode=arch=compute_80,code=[sm_80,compute_80]',
    'own': '-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]',
    'sources': files('gemm/sm80/kernel.cu', 'gemm/sm80/logits.cu', 'moe/decode/sm80.cu'),
  },
  'sm_90a': {
    'shared': '-gencode=arch=compute_90a,code=sm_90a',
    'own': '-gencode=arch=compute_90a,code=sm_90a',
    'sources': files(
      'gemm/sm90/bf16.cu',
      'gemm/sm90/fp8.cu',
      'gemm/sm90/fp8_row.cu',
      'gemm/sm90/int4.cu',
      'gemm/sm90/int4_packed.cu',
      'gemm/sm90/int4_w4a8.cu',
      'gemm/sm90/launch.cu',
      'gemm/sm90/logits.cu',
      'gemm/sm90/mxfp4.cu',
      'gemm/sm90/mxfp4_packed.cu',
      'gemm/sm90/mxfp4_w4a8.cu',
      'gemm/sm90/mxfp8.cu',
      'gemm/sm90/nvfp4.cu',
      'gemm/sm90/nvfp4_packed.cu',
      'gemm/sm90/nvfp4_w4a8.cu',
      'moe/decode/sm90.cu',
    ),
  },
}

built = get_option('architectures') == [] ? architectures.keys() : get_option('architectures')
target_settings = {'include_directories': [public_include, source_include], 'dependencies': library_dependencies}
shared_arguments = []
foreach name, architecture : architectures
  if name in built
    shared_arguments += architecture['shared']
    library_parts += static_library(
      name,
      architecture['sources'],
      cuda_args: cuda_arguments + architecture['own'],
      kwargs: target_settings,
    )
  endif
endforeach
cuda_arguments += shared_arguments

# Only this host file knows the choice, so that another choice shares the others' objects.
library_parts += static_library(
  'code_paths',
  'code_paths.cpp',
  cpp_args: [
    '-Werror=switch',
    '-DSHUNT_HAS_SM80=@0@'.format(built.contains('sm_80').to_int()),
    '-DSHUNT_HAS_SM90=@0@'.format(built.contains('sm_90a').to_int()),
  ],
  kwargs: target_settings,
)
