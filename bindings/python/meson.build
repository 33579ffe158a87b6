if not (wanted['python'].allowed() and swig.found() and interpreter.found())
  subdir_done()
endif
python = import('python').find_installation(interpreter.full_path(), pure: false, required: wanted['python'])
if not python.found()
  subdir_done()
endif
python_headers = python.dependency(required: wanted['python'])
if not meson.get_compiler('c').has_header('Python.h', dependencies: python_headers, required: wanted['python'])
  subdir_done()
endif

subdir('shunt')

if has_tests
  python_environment = {'PYTHONPATH': meson.current_build_dir(), 'PYTHONDONTWRITEBYTECODE': '1'}
  test(
    'python',
    python,
    args: [run_pytest, meson.current_source_dir() / 'tests'],
    env: python_environment,
    depends: python_package,
    suite: 'bindings',
    timeout: 600,
  )
  test(
    'python-frozen-client',
    python,
    args: [frozen_clients / 'client.py', checkpoints / 'qwen3_moe'],
    env: python_environment,
    depends: python_package,
    suite: 'bindings',
    timeout: 300,
  )
endif
