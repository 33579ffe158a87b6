if not (has_tests and interpreter.found())
  subdir_done()
endif

# name: [suite, time-out]. The packaging tests build the library afresh, from the last commit.
foreach name, settings : {
  'header': ['bindings', 120],
  'setup': ['bindings', 120],
  'install': ['bindings', 600],
  'packaging': ['packaging', 3600],
}
  test(
    name,
    interpreter,
    args: [run_pytest, files('test_@0@.py'.format(name))],
    env: {'SHUNT_BUILD': meson.project_build_root(), 'PYTHONDONTWRITEBYTECODE': '1'},
    depends: installables,
    suite: settings[0],
    timeout: settings[1],
  )
endforeach
