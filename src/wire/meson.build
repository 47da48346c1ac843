crc32_sources = {'x86_64': 'crc32_x86.c', 'aarch64': 'crc32_arm64.c'}

wire = declare_dependency(
  link_with: static_library('wire',
    'bth.c', 'cm.c', 'cm_ip.c', 'crc32_table.c', crc32_sources[host_machine.cpu_family()],
    'frame.c', 'grh.c', 'ipoib.c', 'mad.c', 'mad_path.c', 'mgmt.c', 'opcode.c', 'pcapng.c',
    'roce.c',
    dependencies: base,
  ),
  dependencies: base,
)
