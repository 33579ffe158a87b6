library_sources += files(
  'combine.cu',
  'dispatch.cu',
  'gemm/bf16.cu',
  'gemm/fp8.cu',
  'gemm/launch.cu',
  'gemm/mxfp4.cu',
  'gemm/mxfp8.cu',
  'gemm/nvfp4.cu',
  'logits.cu',
  'route_and_sort.cu',
  'signal.cu',
  'small_dispatch.cu',
)
