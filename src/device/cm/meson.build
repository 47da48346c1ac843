device_sources += files(
  'channel.c',
  'client.c',
  'event.c',
  'id.c',
  'local_address.c',
)
