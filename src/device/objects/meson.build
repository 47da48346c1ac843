device_sources += files(
  'ah.c',
  'comp_channel.c',
  'context.c',
  'context_fork.c',
  'event_queue.c',
  'pd.c',
  'port.c',
  'port_events.c',
  'profile_limits.c',
  'qpn_table.c',
  'query.c',
  'xrcd.c',
)
