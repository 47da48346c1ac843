cm = declare_dependency(
  link_with: static_library('cm',
    'conn.c', 'receive.c', 'send.c', 'state.c',
    dependencies: wire,
  ),
  dependencies: wire,
)
