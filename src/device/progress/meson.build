device_sources += files(
  'lane_balance.c',
  'pass.c',
  'send_scheduler.c',
  'thread.c',
  'thread_exit.c',
  'timers.c',
  'wakeup.c',
)
