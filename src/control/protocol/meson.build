control_sources += files(
  'lease.c',
  'message.c',
  'token.c',
  'umad.c',
)
