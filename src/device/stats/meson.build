device_sources += files(
  'port_counters.c',
  'status_export.c',
)
