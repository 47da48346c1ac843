link_sources += files(
  'receive.c',
  'udp.c',
)
