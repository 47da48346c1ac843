device_sources += files(
  'dm.c',
  'fork.c',
  'maps.c',
  'memlock.c',
  'monitor.c',
  'mr.c',
  'mw.c',
  'pin.c',
  'retain.c',
  'translation.c',
  'uaccess.c',
)
