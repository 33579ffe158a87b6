library_sources += files('shared_memory.cpp', 'stages.cpp')
