javac = find_program('javac', version: '>=17', required: wanted['java'])
if not (swig.found() and javac.found())
  subdir_done()
endif
jdk = fs.parent(run_command('realpath', javac.full_path(), check: true).stdout().strip())
jni_arguments = ['-isystem', jdk / '../include', '-isystem', jdk / '../include/linux']
if not meson.get_compiler('c').has_header('jni.h', args: jni_arguments, required: wanted['java'])
  subdir_done()
endif

# SWIG writes a class for each struct, so the folder that it fills is emptied first.
java_generated = meson.current_build_dir() / 'generated'
java_wrapper = custom_target(
  input: 'java.i',
  output: 'capi_wrap.c',
  command: [
    ['sh', '-c', 'rm -rf "$0" && mkdir "$0" && exec "$@" -outdir "$0" -o @OUTPUT@ @INPUT@', java_generated],
    [swig, swig_arguments, '-java', '-package', 'shunt.capi'],
  ],
  depend_files: [swig_inputs, 'glue.h'],
)
java_glue = shared_module(
  'shunt_jni',
  java_wrapper,
  'glue.c',
  c_args: jni_arguments,
  dependencies: shunt_dep,
  gnu_symbol_visibility: 'hidden',
  override_options: swig_output_options,
)

java_sources = files(
  'src/module-info.java',
  'src/shunt/AllGather.java',
  'src/shunt/AllReduce.java',
  'src/shunt/Backend.java',
  'src/shunt/Bf16.java',
  'src/shunt/Buffer.java',
  'src/shunt/Call.java',
  'src/shunt/Checkpoint.java',
  'src/shunt/ClusterAxis.java',
  'src/shunt/CodePath.java',
  'src/shunt/Combine.java',
  'src/shunt/Context.java',
  'src/shunt/DType.java',
  'src/shunt/Dispatch.java',
  'src/shunt/ElementType.java',
  'src/shunt/Event.java',
  'src/shunt/Fields.java',
  'src/shunt/Format.java',
  'src/shunt/Gemm.java',
  'src/shunt/GemmReduceScatter.java',
  'src/shunt/Graph.java',
  'src/shunt/Handle.java',
  'src/shunt/HostTensor.java',
  'src/shunt/InUse.java',
  'src/shunt/Launch.java',
  'src/shunt/Layer.java',
  'src/shunt/Lifetime.java',
  'src/shunt/Memory.java',
  'src/shunt/Mesh.java',
  'src/shunt/Moe.java',
  'src/shunt/Partition.java',
  'src/shunt/Phase.java',
  'src/shunt/Plan.java',
  'src/shunt/Quantize.java',
  'src/shunt/ReduceScatter.java',
  'src/shunt/RoleSplit.java',
  'src/shunt/Route.java',
  'src/shunt/Router.java',
  'src/shunt/Rows.java',
  'src/shunt/Scheduler.java',
  'src/shunt/Shunt.java',
  'src/shunt/ShuntException.java',
  'src/shunt/SourceArray.java',
  'src/shunt/Stream.java',
  'src/shunt/Toggle.java',
  'src/shunt/Weights.java',
  'src/shunt/capi/Callback.java',
  'src/shunt/capi/NativeLibraries.java',
  'src/shunt/capi/Struct.java',
  'src/shunt/package-info.java',
)
pom = configure_file(
  input: 'pom.xml.in',
  output: 'shunt.pom',
  configuration: {'version': meson.project_version()},
  install_dir: get_option('datadir') / 'java',
  install_tag: 'java',
)
shunt_jar = custom_target(
  input: [pom, libshunt, java_glue, notices],
  output: 'shunt.jar',
  command: [files('build-jar'), jdk, '@OUTPUT@', java_generated, '@INPUT@'],
  depend_files: java_sources,
  install: true,
  install_dir: get_option('datadir') / 'java',
  install_tag: 'java',
)
reference_jars = custom_target(
  input: java_wrapper,
  output: ['shunt-sources.jar', 'shunt-javadoc.jar'],
  command: [files('build-reference-jars'), jdk, '@OUTPUT@', java_generated],
  depend_files: java_sources,
  install: true,
  install_dir: get_option('datadir') / 'java',
  install_tag: 'java',
)
installables += [shunt_jar, reference_jars]

if has_tests
  test(
    'java',
    find_program('tests/run'),
    args: [jdk, shunt_jar, checkpoints],
    depends: reference_jars,
    suite: 'bindings',
    timeout: 600,
  )
  java = find_program(jdk / 'java')
  foreach name, program : {
    'java-frozen-client': [frozen_clients / 'Client.java', checkpoints / 'qwen3_moe'],
    'java-two-ranks': files('../../examples/TwoRanks.java'),
  }
    test(name, java, args: ['-cp', shunt_jar, program], suite: 'bindings', timeout: 300)
  endforeach
endif
