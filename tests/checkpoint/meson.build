test_dependencies += nlohmann_json
test_sources += files(
  'clean_test.cpp',
  'corpus_test.cpp',
  'damaged_test.cpp',
  'families_test.cpp',
  'folder.cpp',
  'fuzz_reader.cpp',
  'int4_test.cpp',
  'known_answers_test.cpp',
  'layer_test.cpp',
  'loading.cpp',
  'message_test.cpp',
  'mixed_formats_test.cpp',
  'storages_test.cpp',
  'tensor_test.cpp',
)

if meson.get_compiler('cpp').get_id() == 'clang'
  executable(
    'fuzz_reader',
    'fuzz_reader.cpp',
    include_directories: test_include,
    dependencies: shunt_dep,
    link_args: '-fsanitize=fuzzer',
    build_by_default: false,
  )
endif
