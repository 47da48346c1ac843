check_sources += files(
  'access.c',
  'clock.c',
  'fences.c',
  'flags.c',
  'ipc.c',
  'races.c',
  'remote.c',
  'requests.c',
  'stores.c',
)
