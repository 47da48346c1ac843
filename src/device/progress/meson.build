device_sources += files(
  'lane.c',
  'lane_balance.c',
  'receive.c',
  'send_scheduler.c',
  'thread.c',
  'thread_exit.c',
  'timers.c',
  'wakeup.c',
)
