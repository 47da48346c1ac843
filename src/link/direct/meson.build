link_sources += files(
  'copy.c',
  'export.c',
)
