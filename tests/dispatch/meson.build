test_sources += files('dispatch_test.cpp')
test_bulk_sources += files('exchange.cpp')
