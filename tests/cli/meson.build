if not is_variable('shunt_tool')
  subdir_done()
endif

test_programs += shunt_tool
test_dependencies += declare_dependency(
  link_with: static_library(
    'tool_process',
    'tool.cpp',
    cpp_args: '-DSHUNT_DEFAULT_TOOL="@0@"'.format(shunt_tool.full_path()),
    include_directories: [test_include, public_include],
    dependencies: gtest,
    override_options: ['optimization=0'],
  ),
)
test_sources += files('bench_test.cpp', 'launcher_test.cpp', 'run_test.cpp')
