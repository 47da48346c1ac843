link_sources += files(
  'lane_rings.c',
  'nontemporal.c',
  'ring_pair.c',
)
