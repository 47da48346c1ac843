check_sources += files(
  'findings.c',
  'reasons.c',
  'stack.c',
  'watchdog.c',
)
