device_sources += files(
  'ah.c',
  'context.c',
  'context_fork.c',
  'event_loop.c',
  'event_queue.c',
  'handles.c',
  'pd.c',
  'pd_table.c',
  'profile_limits.c',
  'query.c',
  'subscription.c',
  'xrcd.c',
)
