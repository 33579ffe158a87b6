library_sources += files(
  'checkpoint.cpp',
  'config.cpp',
  'files.cpp',
  'json.cpp',
  'layer.cpp',
  'safetensors.cpp',
  'stored_layer.cpp',
  'stored_matrix.cpp',
  'transfer.cpp',
)
library_dependencies += dependency('RapidJSON', version: '>=1.1', include_type: 'system')
