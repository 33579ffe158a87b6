test_sources += files('faults_test.cpp', 'fixture.cpp', 'layer.cpp', 'layer_test.cpp', 'ordering_test.cpp')
