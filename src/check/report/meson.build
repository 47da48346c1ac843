check_sources += files(
  'call_log.c',
  'delivery.c',
  'findings.c',
  'probes.c',
  'reasons.c',
  'stack.c',
  'watchdog.c',
)
