device_sources += files(
  'bell.c',
  'engine.c',
  'lane.c',
  'leave.c',
  'port.c',
  'qpn_table.c',
)
