check_sources += files(
  'buffers.c',
  'calls.c',
  'cards.c',
  'digest.c',
  'drops.c',
  'faults.c',
  'hangs.c',
  'hazards.c',
  'history.c',
  'lifetimes.c',
  'ownership.c',
  'refusals.c',
  'silence.c',
  'stale.c',
)

configure_file(output: 'built_in_profiles.h',
  configuration: {'BUILT_IN_PROFILES': ', '.join(packed_profiles)})
check_generated = include_directories('.')
