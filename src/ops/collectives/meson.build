library_sources += files(
  'all_gather.cpp',
  'gathering.cpp',
  'links.cpp',
  'make_mesh.cpp',
  'reduce_scatter.cpp',
  'shape.cpp',
)
if import('fs').exists('../operands.h')
  library_sources += files('gemm_reduce_scatter.cpp')
endif
