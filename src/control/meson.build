control = declare_dependency(
  link_with: static_library('control',
    'capture.c', 'devices.c', 'gid_layout.c', 'client.c', 'fate.c', 'hold_queue.c', 'injection.c', 'protocol/message.c',
    'netdev.c', 'profile.c', 'queue_sizes.c', 'session.c', 'settings.c', 'silence.c', 'spawn.c',
    'protocol/umad.c',
    dependencies: wire,
  ),
  dependencies: [wire, cc.find_library('dl', required: false)],
)
