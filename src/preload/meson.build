# The hooks into libc. The macros that are undefined here would rename them.
hooks = static_library('hooks',
  'libc.c', 'loader.c', 'loader_jump.S', 'netlink.c', 'open.c', 'paths.c', 'sysfs.c',
  c_args: ['-U_FILE_OFFSET_BITS', '-U_FORTIFY_SOURCE'],
  dependencies: control,
)
