test_sources += files('blocks_test.cpp', 'desc_test.cpp', 'layer_test.cpp', 'messages_test.cpp', 'probe.cpp', 'steps_test.cpp')
