library_sources += files('building_blocks.cpp', 'context.cpp', 'memory.cpp', 'scheduler.cpp', 'stream.cpp', 'weights.cpp')
