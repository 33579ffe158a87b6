test_sources += files('route_test.cpp')
