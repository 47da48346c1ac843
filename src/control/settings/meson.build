control_sources += files(
  'devices.c',
  'fate.c',
  'gid_layout.c',
  'injection.c',
  'netdev.c',
  'profile.c',
  'queue_sizes.c',
  'settings.c',
)
