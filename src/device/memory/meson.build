device_sources += files(
  'dm.c',
  'mr.c',
  'mw.c',
  'uaccess.c',
)
