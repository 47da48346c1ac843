device_sources += files(
  'fail_nth.c',
  'inject.c',
  'inject_wire.c',
  'lazy.c',
)
