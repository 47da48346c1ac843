link_sources = []
subdir('direct')
subdir('ring')
subdir('udp')

link = declare_dependency(
  link_with: static_library('link', link_sources, dependencies: [control, transport]),
  dependencies: [control, transport],
)
