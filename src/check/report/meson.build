check_sources += files(
  'delivery.c',
  'findings.c',
  'probes.c',
  'reasons.c',
  'stack.c',
)
