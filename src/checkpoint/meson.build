library_sources += files(
  'checkpoint.cpp',
  'config.cpp',
  'config_keys.cpp',
  'families.cpp',
  'files.cpp',
  'json.cpp',
  'layer.cpp',
  'quantization.cpp',
  'safetensors.cpp',
  'storages.cpp',
  'stored_layer.cpp',
  'stored_matrix.cpp',
  'transfer.cpp',
  'unread_keys.cpp',
)
library_dependencies += dependency('RapidJSON', version: '>=1.1', include_type: 'system')
