library_sources += files('collectives.cpp', 'mesh.cpp')
