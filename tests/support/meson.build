configure_file(
  output: 'build_paths.h',
  configuration: {'SHUNT_DEFAULT_TEST_DATA': '"@0@"'.format(meson.project_source_root() / 'tests' / 'data')},
)

test_sources += files('backend.cpp', 'environment.cpp', 'exemptions.cpp', 'main.cpp', 'ranks.cpp', 'status.cpp')
test_bulk_sources += files('allocations.cpp', 'compare.cpp', 'device_array.cpp')
