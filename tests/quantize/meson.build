test_sources += files('quantize_test.cpp')
