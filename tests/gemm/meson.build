test_sources += files(
  'dequantising_test.cpp',
  'general_test.cpp',
  'grouped_gemm.cpp',
  'grouped_test.cpp',
  'int4_test.cpp',
  'w4a8_test.cpp',
)
