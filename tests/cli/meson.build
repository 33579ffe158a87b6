if not is_variable('shunt_tool')
  if get_option('tool').allowed()
    test('tool', find_program('sh'), args: ['-c', 'echo "CLI11 was not found"; exit 77'])
  endif
  subdir_done()
endif

# Libraries that the tests preload into the tool, to stand for faults and for other machines.
foreach name : ['distant_gpus', 'fake_driver', 'full_gpu', 'idle', 'killer', 'open_log', 'swapped_weights']
  test_programs += shared_module(
    name,
    'preloads' / name + '.cpp',
    include_directories: public_include,
    dependencies: dependency('dl'),
    link_args: name == 'fake_driver' ? ['-Wl,-soname,libcuda.so.1'] : [],
    override_options: ['optimization=0', 'b_sanitize=none'],
  )
endforeach
test_programs += shunt_tool
test_dependencies += declare_dependency(
  link_with: static_library(
    'tool_process',
    'tool.cpp',
    cpp_args: '-DSHUNT_DEFAULT_TOOL="@0@"'.format(shunt_tool.full_path()),
    include_directories: [test_include, public_include],
    dependencies: [gtest, dependency('RapidJSON', include_type: 'system')],
    override_options: ['optimization=0'],
  ),
)
test_sources += files('bench_test.cpp', 'check_test.cpp', 'info_test.cpp', 'launcher_test.cpp', 'run_test.cpp')
