link_sources += files(
  'fault_link.c',
)
