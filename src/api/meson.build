library_sources += files('errors.cpp', 'gemm.cpp', 'steps.cpp')

subdir('runtime')
subdir('collectives')
