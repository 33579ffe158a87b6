test_bulk_sources += files('encoded.cpp', 'moe.cpp', 'product.cpp', 'route.cpp')
