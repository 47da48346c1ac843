link = declare_dependency(
  link_with: static_library('link',
    'direct.c', 'exposure.c', 'link.c', 'side.c', 'stream.c', 'udp.c', 'udp_receive.c',
    dependencies: [control, transport],
  ),
  dependencies: [control, transport],
)
