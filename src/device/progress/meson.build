device_sources += files(
  'event_loop.c',
  'lane_balance.c',
  'pass.c',
  'send_scheduler.c',
  'thread.c',
  'thread_exit.c',
  'timers.c',
  'wakeup.c',
)
