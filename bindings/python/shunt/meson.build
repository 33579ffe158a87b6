# The build folder holds the package as the wheel does, so that it can be imported from there.
package_files = files(
  '__init__.py',
  '_capi.pyi',
  '_copies.py',
  '_gating.py',
  '_given.py',
  '_launch.py',
  '_native.py',
  '_plan_names.py',
  '_slices.py',
  '_torch_calls.py',
  '_views.py',
  'arrays.py',
  'blocks.py',
  'checkpoint.py',
  'collectives.py',
  'context.py',
  'conversions.py',
  'descs.py',
  'enums.py',
  'errors.py',
  'formats.py',
  'gemm.py',
  'mesh.py',
  'moe.py',
  'moe_weights.py',
  'operands.py',
  'plan.py',
  'py.typed',
  'steps.py',
  'streams.py',
  'torch.py',
  'transformers.py',
)
python.install_sources(package_files, subdir: 'shunt')
python_package = []
foreach file : package_files
  python_package += fs.copyfile(file)
endforeach

# A wheel cannot hold links, so the library lies in the package under the name that the loader looks for.
python_package += custom_target(
  input: libshunt,
  output: 'libshunt.so.1',
  command: ['cp', '@INPUT@', '@OUTPUT@'],
  install: true,
  install_dir: python.get_install_dir() / 'shunt',
  install_tag: 'python-runtime',
)

python.install_sources(notices, subdir: 'shunt')

# SWIG writes the extension's source, and a module with a class for each struct. Its -builtin classes cannot be abi3.
python_wrapper = custom_target(
  input: '../python.i',
  output: ['wrappers.c', '_capi.py'],
  command: [swig, swig_arguments, '-python', '-threads', '-interface', '_wrappers', '-o', '@OUTPUT0@', '@INPUT@'],
  depend_files: swig_inputs,
  install: true,
  install_dir: [false, python.get_install_dir() / 'shunt'],
  install_tag: 'python-runtime',
)
python_package += python.extension_module(
  '_wrappers',
  python_wrapper[0],
  '../exchange.c',
  include_directories: '..',
  dependencies: [shunt_dep, python_headers],
  limited_api: swig.version().version_compare('>=4.3') ? '3.10' : '',
  build_rpath: '$ORIGIN',
  install_rpath: '$ORIGIN',
  override_options: swig_output_options,
  install: true,
  install_tag: 'python-runtime',
  subdir: 'shunt',
)
