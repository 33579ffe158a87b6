# Gives the header its installed name, <shunt/capi.h>, in the build folder too.
public_header = configure_file(
  input: meson.project_source_root() / 'include/capi.h',
  output: 'capi.h',
  copy: true,
  install: true,
  install_dir: get_option('includedir') / 'shunt',
  install_tag: 'devel',
)
