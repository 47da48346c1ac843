# The hooks into libc. The macros that are undefined here would rename them. A sanitizer calls those
# of the loader before it is ready to check anything.
loader_hooks = static_library('loader_hooks',
  'libc/deepbind.c', 'libc/dlopen.c', 'libc/dlopen_jump.S', 'libc/libc.c', 'libc/symbols.c',
  'libc/fault_handler.c', 'libc/mman.c', 'libc/rebind.c', 'libc/redirect.c', 'libc/sanitizers.c',
  c_args: ['-U_FILE_OFFSET_BITS', '-U_FORTIFY_SOURCE', '-fno-sanitize=all', '-fno-builtin'] +
    (get_option('b_sanitize') == 'none' ? [] : ['-DIS_SANITIZED']) +
    (get_option('b_sanitize') == 'thread' ? ['-DHAS_THREAD_SANITIZER'] : []),
  dependencies: device,
)
hooks = static_library('hooks',
  'libc/epoll.c', 'libc/fd_table.c', 'libc/ipc.c', 'libc/lifetime.c', 'libc/mlockall.c',
  'libc/stderr.c', 'libc/waits.c',
  'sysfs/counter_files.c', 'sysfs/interfaces.c', 'sysfs/listing.c', 'sysfs/mounts.c',
  'sysfs/netlink.c', 'sysfs/open.c', 'sysfs/paths.c', 'sysfs/port_file.c', 'sysfs/sysfs.c',
  'sysfs/tree.c', 'sysfs/walk.c', 'ucma/hooks.c',
  c_args: ['-U_FILE_OFFSET_BITS', '-U_FORTIFY_SOURCE'],
  dependencies: [control, cm],
)

verbs = static_library('verbs',
  'verbs/buffers.c', 'verbs/cm_qp.c',
  'verbs/device.c', 'verbs/inject.c', 'verbs/marshal.c', 'verbs/names.c',
  'verbs/objects.c', 'verbs/ops.c', 'verbs/refused.c',
  dependencies: check,
)

connections = static_library('connections',
  'ucma/address.c', 'ucma/cm_export.c', 'ucma/connect.c', 'ucma/event.c', 'ucma/id.c',
  'ucma/multicast.c', 'ucma/query.c', 'ucma/ucma.c', 'umad/io.c', 'umad/umad.c',
  dependencies: [device, cm],
)

export_map = files('verbs/verbs.map')
library_link_args = [
  '-Wl,--version-script=' + meson.current_source_dir() / 'verbs/verbs.map',
  '-Wl,-Bsymbolic-functions',
  '-Wl,--gc-sections',
  # Its thread may be running when a program that came through dlopen() calls dlclose().
  '-Wl,-z,nodelete',
  # A lazy lookup would take the loader's lock while we hold the engine's.
  '-Wl,-z,now',
]
