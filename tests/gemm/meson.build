test_sources += files('general_test.cpp', 'grouped_gemm.cpp', 'grouped_test.cpp', 'widening_test.cpp')
