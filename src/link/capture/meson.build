link_sources += files(
  'capture_link.c',
  'recorder.c',
)
