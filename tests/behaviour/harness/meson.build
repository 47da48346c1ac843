# CONFIG() and post_send() list defaults first, and let later initialisers override them.
harness_base = declare_dependency(
  compile_args: '-Wno-override-init',
  include_directories: [include_directories('.'), src_include],
  dependencies: [cmocka, libibverbs, threads],
)

harness_sources = files('builder.c', 'connect.c', 'endpoint.c', 'harness.c', 'peer.c',
  'shortcuts.c', 'traffic.c')

harness = declare_dependency(
  link_with: static_library('harness', harness_sources, dependencies: harness_base),
  dependencies: harness_base,
)
