device_sources += files(
  'status_export.c',
)
