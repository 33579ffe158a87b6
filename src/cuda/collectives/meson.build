library_sources += files('ipc_memory.cpp')
if import('fs').exists('../kernels/launch.h')
  library_sources += files('accumulator.cu', 'all_gather.cu', 'reduce_scatter.cu')
endif
