test_sources += files(
  'building_blocks_test.cpp',
  'code_path_test.cpp',
  'context_test.cpp',
  'conversion_test.cpp',
  'pack_test.cpp',
  'properties_test.cpp',
  'stream_test.cpp',
  'transpose_test.cpp',
  'walk.cpp',
)
test_dependencies += [
  rapidcheck,
  declare_dependency(include_directories: source_include),  # for core/formats/numbers.h, which is all inline
]
