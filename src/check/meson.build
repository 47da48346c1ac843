check = declare_dependency(
  link_with: static_library('check',
    'buffers.c', 'caller.c', 'check.c', 'faults.c', 'findings.c', 'guard.c', 'hangs.c', 'history.c',
    'reasons.c', 'silence.c', 'stack.c', 'threads.c', 'watchdog.c',
    dependencies: device,
  ),
  # The unwinder. glibc's backtrace() would load libgcc_s into the host.
  link_args: '-static-libgcc',
  dependencies: device,
)
