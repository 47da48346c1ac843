libibumad = dependency('libibumad', required: false, disabler: true)
subnet_options = {'suite': 'subnet', 'protocol': 'tap', 'timeout': 600}

foreach name, program : {
  'umad': executable('umad', 'umad.c', dependencies: [harness, libibumad]),
  'umad-stress': executable('stress', 'stress.c', dependencies: [harness, libibumad]),
  'lmc': executable('lmc', 'lmc.c', dependencies: harness),
  'handover': executable('handover', 'handover.c',
    link_with: rdma_harness, dependencies: [harness, librdmacm]),
}
  test(name, with_fabric, args: [verbena, 'run', '--', program],
    env: fabric_env + {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}, kwargs: subnet_options)
endforeach

foreach name : ['diagnostics', 'opensm', 'walkthrough']
  test(name, with_fabric, args: files(name + '.sh'), env: fabric_env, priority: 1,
    kwargs: subnet_options)
endforeach
