check_sources += files(
  'buffers.c',
  'faults.c',
  'hangs.c',
  'history.c',
  'lifetimes.c',
  'silence.c',
  'stale.c',
)
