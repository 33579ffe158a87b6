cuda_arguments = [
  '-std=c++20',
  '-gencode=arch=compute_90a,code=sm_90a',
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
  'gemm/launch.cpp',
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
  'moe/combine.cu',
  'moe/decode/kernel.cu',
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
