# A binding whose toolchain is absent is left out, and so is one that a parent project did not ask for.
fs = import('fs')
wanted = {}
foreach feature : ['java', 'python', 'rust', 'tests']
  wanted += {feature: get_option(feature).disable_auto_if(meson.is_subproject())}
endforeach
has_tests = wanted['tests'].allowed()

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

# What scripts/install builds.
installables = [libshunt]
if is_variable('shunt_tool')
  installables += shunt_tool
endif

subdir('java')
subdir('python')
subdir('rust')
subdir('tests')

alias_target('installables', installables)
