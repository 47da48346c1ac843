control = declare_dependency(
  link_with: static_library('control',
    'admission.c', 'agent_limits.c', 'capture.c', 'client.c', 'devices.c', 'fate.c', 'gid_layout.c',
    'hold_queue.c', 'injection.c', 'job.c', 'lease.c', 'netdev.c', 'profile.c',
    'protocol/message.c', 'protocol/umad.c', 'queue_sizes.c', 'rejoin.c', 'ring_request.c',
    'session.c', 'settings.c', 'silence.c', 'spawn.c', 'token.c',
    dependencies: wire,
  ),
  dependencies: [wire, cc.find_library('dl', required: false)],
)
