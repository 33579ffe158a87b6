library_sources += files('device.cpp', 'event.cpp', 'streams.cpp', 'task_queue.cpp', 'thread_pool.cpp')
library_sources += files('combine.cpp', 'decode.cpp', 'dispatch.cpp', 'gemm.cpp', 'product.cpp', 'route.cpp', 'sort.cpp')
library_sources += files('relay.cpp', 'row_sums.cpp', 'weights.cpp')

subdir('collectives')
