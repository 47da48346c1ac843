agent = declare_dependency(
  link_with: static_library('agent',
    'agent.c', 'connection.c', 'domain.c', 'home.c', 'host.c', 'loop.c', 'member.c', 'offer.c',
    'status.c', 'sysfs.c',
    dependencies: control,
  ),
  dependencies: control,
)
