recording = meson.project_source_root() / 'tests/roce/rxe-roce.pcap'
recorded_frames = declare_dependency(compile_args: '-DRECORDED_FRAMES="@0@"'.format(recording))
sim_wire = declare_dependency(sources: files('../lib/sim_wire.c'))
transport_sim = declare_dependency(sources: 'transport/transport_sim.c')

# Each entry is a cmocka program, LAYER/NAME.c, and the layers that it links.
unit_tests = {
  'base/deadlines': [base],
  'base/guest_thread': [base],
  'base/hashmap': [base],
  'base/idtable': [base],
  'base/interval_tree': [base],
  'cm/cm': [cm, transport, sim_wire],
  'control/doorbell': [control, verbs_headers],
  'control/injection': [control, verbs_headers],
  'ipoib/ipoib': [ipoib],
  'link/nontemporal': [link],
  'link/ring': [wire],
  'mgmt/rmpp': [mgmt],
  'mgmt/sa': [mgmt],
  'mgmt/subnet': [mgmt],
  'transport/transport': [transport, transport_sim, sim_wire],
  'wire/cm_wire': [wire],
  'wire/crc32': [wire],
  'wire/frame': [wire],
  'wire/roce_wire': [wire, recorded_frames],
}

foreach path, layers : unit_tests
  name = fs.name(path)
  program = executable('unit_' + name, path + '.c',
    include_directories: '..', dependencies: [cmocka, layers])
  test(name, program,
    suite: 'unit', protocol: 'tap', env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}, timeout: 120)
endforeach
