link_sources = files('last_ack.c', 'path.c', 'port_counters.c', 'select.c', 'stack.c', 'wrapper.c')
subdir('capture')
subdir('direct')
subdir('fault')
subdir('ring')
subdir('udp')

link = declare_dependency(
  link_with: static_library('link', link_sources, dependencies: [control, transport]),
  dependencies: [control, transport],
)
