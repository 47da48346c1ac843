agent_sources += files(
  'ipoib.c',
  'subnet_service.c',
  'umad.c',
)
