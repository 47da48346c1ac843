recording = meson.project_source_root() / 'tests/roce/rxe-roce.pcap'
recorded_frames = declare_dependency(compile_args: '-DRECORDED_FRAMES="@0@"'.format(recording))
transport_sim = declare_dependency(sources: 'transport_sim.c', include_directories: '..')

# Each entry is a cmocka program, NAME.c, and the layers that it links.
unit_tests = {
  'cm': [cm],
  'cm_wire': [wire],
  'deadlines': [base],
  'frame': [wire],
  'hashmap': [base],
  'idtable': [base],
  'injection': [control, verbs_headers],
  'ipoib': [ipoib],
  'ring': [wire],
  'rmpp': [mgmt],
  'roce_wire': [wire, recorded_frames],
  'sa': [mgmt],
  'stream': [link],
  'subnet': [mgmt],
  'transport': [transport, transport_sim],
}

foreach name, layers : unit_tests
  test(name, executable('unit_' + name, name + '.c', dependencies: [cmocka, layers]),
    suite: 'unit', protocol: 'tap', env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}, timeout: 120)
endforeach
