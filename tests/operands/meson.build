test_bulk_sources += files('rows.cpp', 'weights.cpp')
