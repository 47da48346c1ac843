check_sources += files(
  'buffers.c',
  'faults.c',
  'guard.c',
  'hangs.c',
  'history.c',
  'silence.c',
)
