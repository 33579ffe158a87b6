test_sources += files('desc_test.cpp', 'execute_test.cpp', 'probe.cpp')
