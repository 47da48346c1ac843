check_sources += files(
  'delivery.c',
  'findings.c',
  'reasons.c',
  'stack.c',
  'watchdog.c',
)
