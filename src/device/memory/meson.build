device_sources += files(
  'dm.c',
  'fork.c',
  'memlock.c',
  'monitor.c',
  'mr.c',
  'mw.c',
  'pin.c',
  'retain.c',
  'translation.c',
  'uaccess.c',
)
