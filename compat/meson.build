# `verbena run` puts this directory of the build, and include/ within it, on the search paths.
subdir('include/infiniband')
compat_include = include_directories('include')

compat_libraries = {
  'ibat': files('ibat.c'),
  'ibcm': files('ibcm_event.c', 'ibcm_id.c', 'ibcm_send.c'),
}
summaries = {'ibat': 'address translation', 'ibcm': 'connection manager'}
compat_targets = []
foreach name, sources : compat_libraries
  compat_targets += shared_library(name, sources, 'compat.c',
    soversion: 1,
    include_directories: compat_include,
    dependencies: [cm, libibverbs],
    link_args: '-Wl,--version-script=' + meson.current_source_dir() / name + '.map',
    link_depends: name + '.map',
    install: true,
    install_dir: product_directory / 'compat',
  )
  configure_file(input: 'library.pc.in', output: 'lib' + name + '.pc',
    configuration: {'NAME': name, 'SUMMARY': summaries[name], 'VERSION': meson.project_version()},
    install_dir: get_option('libdir') / 'pkgconfig',
  )
endforeach

compat = declare_dependency(
  link_with: compat_targets,
  include_directories: compat_include,
  dependencies: libibverbs,
)
