recorded_frames = declare_dependency(
  compile_args: '-DRECORDED_FRAMES="@0@"'.format(meson.project_source_root() / 'tests/roce/rxe-roce.pcap'),
)

# Each entry is a cmocka program, NAME.c, and the layers that it links.
unit_tests = {
  'cm': [cm],
  'cm_wire': [wire],
  'deadlines': [base],
  'frame': [wire],
  'hashmap': [base],
  'idtable': [base],
  'ipoib': [ipoib],
  'injection': [control, verbs_headers],
  'roce_wire': [wire, recorded_frames],
  'ring': [wire],
  'rmpp': [mgmt],
  'sa': [mgmt],
  'subnet': [mgmt],
  'stream': [link],
  'transport': [transport, declare_dependency(sources: 'transport_sim.c', include_directories: '..')],
}

foreach name, layers : unit_tests
  test(name, executable('unit_' + name, name + '.c', dependencies: [cmocka, layers]),
    suite: 'unit', protocol: 'tap', env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}, timeout: 120)
endforeach
