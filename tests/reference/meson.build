# The tool checks its results against this too, so it needs no test framework and is defined even without the tests.
reference_include = include_directories('..')
reference_dep = declare_dependency(
  link_with: static_library(
    'reference',
    '../support/numbers.cpp',
    '../support/random.cpp',
    'encoded.cpp',
    'moe.cpp',
    'product.cpp',
    'route.cpp',
    include_directories: [reference_include, public_include],
    dependencies: dependency('threads'),
    override_options: ['optimization=2', 'b_sanitize=none'],  # as for the tests' other loops
    build_by_default: false,
  ),
  include_directories: reference_include,
)
