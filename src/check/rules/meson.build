check_sources += files(
  'buffers.c',
  'cards.c',
  'faults.c',
  'hangs.c',
  'hazards.c',
  'history.c',
  'lifetimes.c',
  'silence.c',
  'stale.c',
)

configure_file(output: 'built_in_profiles.h',
  configuration: {'BUILT_IN_PROFILES': ', '.join(packed_profiles)})
check_generated = include_directories('.')
