link_sources += files(
  'copy.c',
  'export.c',
  'shortcut.c',
)
