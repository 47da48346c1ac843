agent_sources += files(
  'capture.c',
  'counters.c',
  'fault.c',
  'host.c',
  'port.c',
  'process.c',
  'ring_setup.c',
  'status.c',
  'sysfs.c',
  'udp_port.c',
  'xrcd.c',
)
