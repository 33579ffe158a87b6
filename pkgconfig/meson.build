# How other builds find Shunt: installed, in its build folder, or as a Meson subproject.
subdir('shunt')

prefix = get_option('prefix')
notices = files('../THIRD_PARTY_NOTICES.txt')
install_data(notices, '../CHANGELOG.md', install_dir: get_option('datadir') / 'doc/shunt', install_tag: 'runtime')

# Programs find a library outside the loader's own folders with no LD_LIBRARY_PATH.
run_path = ' -Wl,-rpath,${libdir}'

configure_file(
  input: 'shunt.pc.in',
  output: 'shunt.pc',
  configuration: {
    'prefix': prefix.replace(' ', '\\ '),
    'libdir': '${prefix}' / get_option('libdir'),
    'includedir': '${prefix}' / get_option('includedir'),
    'version': meson.project_version(),
    'run_path': prefix == '/usr' ? '' : run_path,
  },
  install_dir: get_option('libdir') / 'pkgconfig',
  install_tag: 'devel',
)

cmake_folder = get_option('libdir') / 'cmake/shunt'
configure_file(
  input: 'shunt-config.cmake.in',
  output: 'shunt-config.cmake',
  configuration: {
    'version': meson.project_version(),
    'includedir': import('fs').relative_to(prefix / get_option('includedir'), prefix / cmake_folder),
  },
  format: 'cmake@',
  install_dir: cmake_folder,
  install_tag: 'devel',
)
configure_file(
  input: 'shunt-config-version.cmake.in',
  output: 'shunt-config-version.cmake',
  configuration: {'version': meson.project_version()},
  format: 'cmake@',
  install_dir: cmake_folder,
  install_tag: 'devel',
)

# pkg-config prefers this to shunt.pc in the same folder.
configure_file(
  input: 'shunt.pc.in',
  output: 'shunt-uninstalled.pc',
  configuration: {
    'prefix': meson.project_build_root().replace(' ', '\\ '),
    'libdir': '${prefix}/src',
    'includedir': '${prefix}/pkgconfig',
    'version': meson.project_version(),
    'run_path': run_path,
  },
)
uninstalled_pkg_config_path = meson.current_build_dir()

shunt_client_dep = declare_dependency(link_with: libshunt, include_directories: '.', version: meson.project_version())
meson.override_dependency('shunt', shunt_client_dep)
