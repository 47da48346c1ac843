device_sources += files(
  'channel.c',
  'client.c',
  'id.c',
)
