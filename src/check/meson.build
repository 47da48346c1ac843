check_sources = files('caller.c', 'check.c', 'threads.c')
subdir('report')
subdir('rules')

check = declare_dependency(
  link_with: static_library('check', check_sources,
    include_directories: check_generated, dependencies: device),
  # The unwinder. glibc's backtrace() would load libgcc_s into the host.
  link_args: '-static-libgcc',
  dependencies: device,
)
