check_sources += files(
  'buffers.c',
  'faults.c',
  'guard.c',
  'hangs.c',
  'history.c',
  'lifetimes.c',
  'silence.c',
)
