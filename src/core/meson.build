library_sources += files('arguments.cpp', 'error.cpp', 'fault.cpp')
library_sources += files('encoding.cpp', 'ledger.cpp', 'weight_conversion.cpp')
