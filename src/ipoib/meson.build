ipoib = declare_dependency(
  link_with: static_library('ipoib', 'group.c', 'ipoib.c', 'neighbour.c', 'target.c',
    dependencies: wire,
  ),
  dependencies: wire,
)
