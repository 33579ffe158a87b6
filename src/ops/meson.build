library_sources += files('plan.cpp')

subdir('collectives')
