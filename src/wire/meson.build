# For its CRC-32. Static, so that the preloaded library needs only libc.
libdeflate = dependency('libdeflate', static: true)

wire = declare_dependency(
  link_with: static_library('wire',
    'bth.c', 'cm.c', 'cm_ip.c', 'crc32.c', 'frame.c', 'grh.c', 'ipoib.c', 'mad.c', 'mad_path.c',
    'mgmt.c', 'opcode.c', 'pcapng.c', 'roce.c',
    dependencies: [base, libdeflate],
  ),
  dependencies: [base, libdeflate],
)
