link_sources += files(
  'groups.c',
  'receive.c',
  'udp.c',
  'udp_link.c',
  'wakeup_thread.c',
)
