library_sources += files('launchers.cpp', 'pipes.cpp', 'shared_memory.cpp')
