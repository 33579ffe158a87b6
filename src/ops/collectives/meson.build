library_sources += files(
  'all_gather.cpp',
  'all_gather_geometry.cpp',
  'all_reduce.cpp',
  'gemm_reduce_scatter.cpp',
  'links.cpp',
  'make_mesh.cpp',
  'reduce_scatter.cpp',
  'shape.cpp',
)
