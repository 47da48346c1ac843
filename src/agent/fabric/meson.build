agent_sources += files(
  'capture.c',
  'counters.c',
  'host.c',
  'port.c',
  'process.c',
  'process_record.c',
  'ring_setup.c',
  'sysfs.c',
  'udp_port.c',
  'xrcd.c',
)
