library_sources += files('ipc_memory.cpp')
