test_sources += files(
  'building_blocks_test.cpp',
  'context_test.cpp',
  'conversion_test.cpp',
  'properties_test.cpp',
  'stream_test.cpp',
  'walk.cpp',
)
test_dependencies += [
  meson.get_compiler('cpp').find_library('rapidcheck', has_headers: 'rapidcheck.h', required: get_option('tests'), disabler: true),
  declare_dependency(include_directories: source_include),  # for core/numbers.h, which is all inline
]
