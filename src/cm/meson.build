cm = declare_dependency(
  link_with: static_library('cm',
    'conn.c', 'receive.c', 'send.c', 'state.c', 'view.c',
    dependencies: [wire, verbs_headers],
  ),
  dependencies: [wire, verbs_headers],
)
