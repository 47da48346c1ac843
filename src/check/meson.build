check_sources = files(
  'call_log.c',
  'caller.c',
  'check.c',
  'events.c',
  'threads.c',
  'watchdog.c',
  'watched.c',
)
subdir('races')
subdir('report')
subdir('rules')

check = declare_dependency(
  link_with: static_library('check', check_sources,
    include_directories: check_generated, dependencies: device),
  # The unwinder. glibc's backtrace() would load libgcc_s into the host.
  link_args: '-static-libgcc',
  dependencies: device,
)
