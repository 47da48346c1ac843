# Several devices, ports and GIDs.
devices_options = behaviour_options + {'suite': 'devices'}

foreach name, options : {
  'several': ['--devices', '2'],
  'migration': ['--profile', 'mthca'],
  'gids': ['--profile', 'connectx6-roce'],
}
  program = executable(name, name + '.c',
    link_with: rdma_harness, dependencies: [harness, librdmacm, compat])
  test('devices-' + name, with_fabric, args: [verbena, 'run', options, '--', program],
    kwargs: devices_options)
endforeach

mistakes = executable('mistakes', 'mistakes.c',
  link_with: rdma_harness, dependencies: [scenario, librdmacm])
test('devices-mistakes', with_fabric, kwargs: devices_options,
  args: [reporting, '--devices', '2', '--profile', files('four-gids.ini'), mistakes])

test('devices-node', with_fabric, args: files('node.sh'), kwargs: devices_options)
test('devices-clients', with_fabric, args: files('clients.sh'), depends: mpi_program,
  env: fabric_env + {'MPI_PROGRAM': mpi_program.full_path()},
  suite: 'devices', protocol: 'tap', timeout: 600)
