control = declare_dependency(
  link_with: static_library('control',
    'client.c', 'message.c', 'netdev.c', 'session.c', 'settings.c', 'spawn.c',
    dependencies: base,
  ),
  dependencies: [base, cc.find_library('dl', required: false)],
)
