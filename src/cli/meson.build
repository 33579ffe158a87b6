cli11 = dependency('CLI11', version: '>=2.1', include_type: 'system', required: get_option('tool'))
if not cli11.found()
  subdir_done()
endif

fmt_headers = dependency('fmt').partial_dependency(compile_args: true, includes: true)

# CLI11 and fmt are slow to optimise, and run little.
command_line = static_library(
  'command_line',
  'command_line.cpp',
  'support/errors.cpp',
  include_directories: public_include,
  dependencies: [cli11, fmt_headers],
  override_options: ['optimization=0'],
)

tool_sources = files(
  'check/collectives.cpp',
  'check/layer.cpp',
  'check/nccl.cpp',
  'check/topology.cpp',
  'commands/bench.cpp',
  'commands/bench_collectives.cpp',
  'commands/bench_dispatch.cpp',
  'commands/bench_gemm.cpp',
  'commands/bench_gemm_reduce_scatter.cpp',
  'commands/bench_moe.cpp',
  'commands/check.cpp',
  'commands/info.cpp',
  'commands/model_info.cpp',
  'commands/run.cpp',
  'data/check.cpp',
  'data/random.cpp',
  'main.cpp',
  'moe/cpu_check.cpp',
  'moe/exchange.cpp',
  'moe/layer_source.cpp',
  'moe/models.cpp',
  'moe/moe_job.cpp',
  'moe/random_layer.cpp',
  'moe/routing.cpp',
  'ranks/launcher.cpp',
  'ranks/placement.cpp',
  'ranks/rank.cpp',
  'ranks/rendezvous.cpp',
  'ranks/team.cpp',
  'ranks/timing.cpp',
  'support/files.cpp',
  'support/progress.cpp',
  'support/report.cpp',
  'support/spelling.cpp',
)
# src/ is not on the include path: the tool is a client of capi.h like any other.
tool_dependencies = [
  shunt_dep,
  reference_dep,
  fmt_headers,
  dependency('RapidJSON', include_type: 'system'),
  dependency('threads'),
  dependency('dl'),
]

# Most of each file's compile time goes to the same standard headers, so one translation unit takes a third as long.
# The library and the reference do the arithmetic, so -O1 is enough.
shunt_tool = executable(
  'shunt',
  tool_sources,
  cpp_args: sanitizer_arguments,
  link_with: command_line,
  dependencies: tool_dependencies,
  override_options: ['optimization=1', 'unity=on', 'unity_size=1000'],
  install: true,
  install_rpath: '$ORIGIN' / import('fs').relative_to(get_option('prefix') / get_option('libdir'), get_option('prefix') / get_option('bindir')),
)

# Nothing builds this. It gives each file an entry in compile_commands.json, for clang-tidy and editors.
static_library('tool_files', tool_sources, dependencies: tool_dependencies, build_by_default: false)
