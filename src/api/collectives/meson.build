library_sources += files('mesh.cpp')
