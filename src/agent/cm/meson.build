agent_sources += files(
  'endpoint.c',
  'fault.c',
  'group.c',
  'inject.c',
  'listener.c',
  'ports.c',
  'route.c',
  'service.c',
  'session.c',
)
