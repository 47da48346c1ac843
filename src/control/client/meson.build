control_sources += files(
  'admission.c',
  'agent_limits.c',
  'client.c',
  'job.c',
  'rejoin.c',
  'ring_request.c',
  'session.c',
  'spawn.c',
)
