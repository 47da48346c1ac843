# The hooks into libc. The macros that are undefined here would rename them. A sanitizer calls those
# of the loader before it is ready to check anything.
loader_hooks = static_library('loader_hooks', 'libc.c', 'loader.c', 'loader_jump.S',
  c_args: ['-U_FILE_OFFSET_BITS', '-U_FORTIFY_SOURCE', '-fno-sanitize=all'] +
    (get_option('b_sanitize') == 'thread' ? ['-DHAS_THREAD_SANITIZER'] : []),
  dependencies: base,
)
hooks = static_library('hooks',
  'counter_files.c', 'descriptor.c', 'netlink.c', 'open.c', 'paths.c', 'sysfs.c', 'ucma_hooks.c',
  c_args: ['-U_FILE_OFFSET_BITS', '-U_FORTIFY_SOURCE'],
  dependencies: [control, cm],
)

verbs = static_library('verbs',
  'verbs_buffers.c', 'verbs_device.c', 'verbs_inject.c', 'verbs_marshal.c', 'verbs_names.c',
  'verbs_objects.c', 'verbs_ops.c', 'verbs_refused.c',
  dependencies: check,
)

connections = static_library('connections',
  'cm_channel.c', 'cm_client.c', 'cm_export.c', 'cm_id.c', 'ucma.c', 'ucma_address.c',
  'ucma_connect.c', 'ucma_event.c', 'ucma_multicast.c', 'ucma_query.c', 'umad.c', 'umad_io.c',
  dependencies: [device, cm],
)

export_map = files('verbs.map')
library_link_args = [
  '-Wl,--version-script=' + meson.current_source_dir() / 'verbs.map',
  '-Wl,-Bsymbolic-functions',
  '-Wl,--gc-sections',
  # Its thread may be running when a program that came through dlopen() calls dlclose().
  '-Wl,-z,nodelete',
  # A lazy lookup would take the loader's lock while we hold the engine's.
  '-Wl,-z,now',
]
