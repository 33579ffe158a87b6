if not (has_tests and interpreter.found())
  subdir_done()
endif

# The packaging tests build the library again, from the last commit. Every other file of this folder is in the first run.
packaging_tests = meson.current_source_dir() / 'test_packaging.py'
foreach name, settings : {
  'install': {'suite': 'bindings', 'timeout': 900, 'files': [meson.current_source_dir(), '--ignore=' + packaging_tests]},
  'packaging': {'suite': 'packaging', 'timeout': 3600, 'files': [packaging_tests]},
}
  test(
    name,
    interpreter,
    args: [run_pytest, settings['files']],
    env: {'SHUNT_BUILD': meson.project_build_root(), 'PYTHONDONTWRITEBYTECODE': '1'},
    depends: [installables, get_variable('python_package', [])],
    suite: settings['suite'],
    timeout: settings['timeout'],
  )
endforeach
