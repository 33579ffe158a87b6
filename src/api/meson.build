library_sources += files('errors.cpp', 'execute.cpp', 'gemm.cpp', 'moe.cpp', 'plans.cpp', 'steps.cpp')
library_sources += files('checkpoint.cpp')

subdir('runtime')
subdir('collectives')
