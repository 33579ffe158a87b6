library_sources += files(
  'base/arguments.cpp',
  'base/error.cpp',
  'device/allocation_table.cpp',
  'device/code_path.cpp',
  'device/fault.cpp',
  'formats/encoding.cpp',
  'formats/format_table.cpp',
  'formats/packing.cpp',
  'formats/weight_conversion.cpp',
)
