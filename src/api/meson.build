library_sources += files('errors.cpp', 'gemm.cpp', 'moe.cpp', 'plans.cpp', 'steps.cpp')

subdir('runtime')
subdir('collectives')
