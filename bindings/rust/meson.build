# Cargo builds the crates. Meson only tests them, against the library in its build folder.
cargo = find_program('cargo', version: '>=1.63', required: wanted['rust'])
if not (has_tests and cargo.found())
  subdir_done()
endif

cargo_environment = {
  'CARGO': cargo.full_path(),
  'CARGO_TARGET_DIR': meson.current_build_dir() / 'target',
  'PKG_CONFIG_PATH': uninstalled_pkg_config_path,
}
test('rust', find_program('run-tests'), env: cargo_environment, depends: libshunt, suite: 'bindings', timeout: 900)

cargo_run = ['run', '--offline', '--locked', '--manifest-path', files('shunt/Cargo.toml'), '--example']
foreach name, example : {'rust-frozen-client': ['frozen', checkpoints / 'qwen3_moe'], 'rust-two-ranks': 'two_ranks'}
  test(name, cargo, args: [cargo_run, example], env: cargo_environment, depends: libshunt, suite: 'bindings', timeout: 900)
endforeach
