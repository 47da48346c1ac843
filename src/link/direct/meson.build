link_sources += files(
  'copy.c',
  'export.c',
  'intent.c',
  'mapped.c',
  'shortcut.c',
)
