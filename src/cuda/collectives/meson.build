library_sources += files('accumulator.cu', 'all_gather.cu', 'ipc_memory.cpp', 'reduce_scatter.cu', 'trailers.cu')
