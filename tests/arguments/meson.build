test_sources += files('desc_test.cpp', 'layer_test.cpp', 'messages_test.cpp', 'probe.cpp', 'steps_test.cpp')
