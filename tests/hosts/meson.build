test_sources += files(
  'failure_test.cpp',
  'layer_test.cpp',
  'mesh_test.cpp',
  'process_test.cpp',
  'steps_test.cpp',
  'traffic_test.cpp',
)
