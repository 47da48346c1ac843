device_sources += files(
  'objects.c',
  'peers.c',
  'queues.c',
)
