# Cargo builds the crates. Meson only tests them, against the library in its build folder.
cargo = find_program('cargo', version: '>=1.63', required: wanted['rust'])
if not (has_tests and cargo.found())
  subdir_done()
endif

test(
  'rust',
  find_program('run-tests'),
  env: {
    'CARGO': cargo.full_path(),
    'CARGO_TARGET_DIR': meson.current_build_dir() / 'target',
    'PKG_CONFIG_PATH': uninstalled_pkg_config_path,
  },
  depends: libshunt,
  suite: 'bindings',
  timeout: 900,
)
