link_sources += files(
  'lane_rings.c',
  'multicast.c',
  'nontemporal.c',
  'overflow.c',
  'pair_setup.c',
  'peer.c',
  'receive.c',
  'regions.c',
  'ring_link.c',
  'ring_pair.c',
  'room.c',
  'send.c',
)
