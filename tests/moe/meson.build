test_sources += files(
  'blocks_test.cpp',
  'conventions_test.cpp',
  'decode_test.cpp',
  'faults_test.cpp',
  'features_test.cpp',
  'fixture.cpp',
  'invariance_test.cpp',
  'layer.cpp',
  'layer_test.cpp',
  'ordering_test.cpp',
  'problem.cpp',
  'scale_test.cpp',
  'soak_test.cpp',
  'weight_formats_test.cpp',
)
test_bulk_sources += files('big_model.cpp')
test_dependencies += dependency('dl')
