library_sources += files('shared_memory.cpp')
if import('fs').exists('../device.h')
  library_sources += files('stages.cpp')
endif
