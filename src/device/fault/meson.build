device_sources += files(
  'fail_nth.c',
  'injector.c',
  'lazy.c',
)
