library_sources += files('make_mesh.cpp')
