library_sources += files('device.cpp', 'event.cpp', 'streams.cpp', 'task_queue.cpp', 'thread_pool.cpp')

subdir('collectives')
