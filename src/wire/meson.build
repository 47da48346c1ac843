wire = declare_dependency(
  link_with: static_library('wire',
    'cm.c', 'cm_ip.c', 'grh.c', 'mad.c', 'mad_path.c', 'opcode.c',
    dependencies: base,
  ),
  dependencies: base,
)
