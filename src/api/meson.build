library_sources += files('errors.cpp')

subdir('runtime')
subdir('collectives')
