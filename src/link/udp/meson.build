link_sources += files(
  'receive.c',
  'udp.c',
  'udp_link.c',
  'wakeup_thread.c',
)
