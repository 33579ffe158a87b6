# A binding whose toolchain is absent is left out, and its tests count as skipped.
fs = import('fs')

swig = find_program(
  'swig',
  version: '>=4.0',
  version_argument: '-version',
  required: wanted['java'].enabled() or wanted['python'].enabled(),
)
swig_inputs = files('swig/capi.i', '../include/capi.h')
swig_arguments = ['-Werror', '-I' + meson.current_source_dir() / 'swig', '-I' + meson.project_source_root() / 'include']
swig_output_options = ['optimization=1', 'warning_level=0']

# meson-python gives its interpreter as "python".
interpreter = find_program('python', 'python3', version: '>=3.10', required: wanted['python'].enabled())
run_pytest = files('run_pytest.py')
checkpoints = meson.project_source_root() / 'tests/data/checkpoints'
frozen_clients = meson.project_source_root() / 'tests/abi/frozen'

# What scripts/install builds.
installables = [libshunt]
if is_variable('shunt_tool')
  installables += shunt_tool
endif

subdir('java')
subdir('python')
subdir('rust')
subdir('tests')

if has_tests
  two_ranks = executable('two_ranks', '../examples/two_ranks.c', dependencies: shunt_client_dep)
  test('c-two-ranks', two_ranks, suite: 'bindings', timeout: 120)
endif

alias_target('installables', installables)

foreach name, is_missing : {
  'java': wanted['java'].allowed() and not is_variable('shunt_jar'),
  'python': wanted['python'].allowed() and not is_variable('python_package'),
  'rust': wanted['rust'].allowed() and not cargo.found(),
  'install': not interpreter.found(),
}
  if has_tests and is_missing
    test(name, find_program('sh'), args: ['-c', 'echo "its toolchain was not found"; exit 77'], suite: 'bindings')
  endif
endforeach
