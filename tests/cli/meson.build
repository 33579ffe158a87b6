if not is_variable('shunt_tool')
  if get_option('tool').allowed()
    test('tool', find_program('sh'), args: ['-c', 'echo "CLI11 was not found"; exit 77'])
  endif
  subdir_done()
endif

idle_library = shared_module('idle', 'idle_library.cpp', include_directories: public_include)
full_gpu_library = shared_module(
  'full_gpu',
  'full_gpu_library.cpp',
  include_directories: public_include,
  dependencies: dependency('dl'),
)
test_programs += [shunt_tool, idle_library, full_gpu_library]
test_dependencies += declare_dependency(
  link_with: static_library(
    'tool_process',
    'tool.cpp',
    cpp_args: [
      '-DSHUNT_DEFAULT_TOOL="@0@"'.format(shunt_tool.full_path()),
      '-DSHUNT_IDLE_LIBRARY="@0@"'.format(idle_library.full_path()),
      '-DSHUNT_FULL_GPU_LIBRARY="@0@"'.format(full_gpu_library.full_path()),
    ],
    include_directories: [test_include, public_include],
    dependencies: gtest,
    override_options: ['optimization=0'],
  ),
)
test_sources += files('bench_test.cpp', 'launcher_test.cpp', 'run_test.cpp')
