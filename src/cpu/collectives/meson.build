library_sources += files('shared_memory.cpp', 'launchers.cpp')
