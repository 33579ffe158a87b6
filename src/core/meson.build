library_sources += files('arguments.cpp', 'error.cpp', 'fault.cpp')
