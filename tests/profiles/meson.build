enforced = executable('enforced', 'enforced.c', dependencies: harness)

foreach profile : ['default', 'connectx3', 'connectx6', 'connectx7', 'e810', 'mthca']
  test('enforced-' + profile, with_fabric, args: [verbena, 'run', '--profile', profile, enforced],
    kwargs: behaviour_options + {'suite': 'profiles'})
endforeach

foreach name : ['files', 'programs']
  test('profile-' + name, with_fabric, args: files(name + '.sh'), depends: enforced,
    env: fabric_env + {'ENFORCED': enforced.full_path()},
    suite: 'profiles', protocol: 'tap', timeout: 600, is_parallel: name == 'files')
endforeach

iwarp = executable('iwarp', 'iwarp.c', link_with: rdma_harness, dependencies: [harness, librdmacm])
test('iwarp', with_fabric, args: [verbena, 'run', '--profile', files('iwarp.ini'), iwarp],
  kwargs: behaviour_options + {'suite': 'profiles'})

foreach card : ['connectx3', 'connectx6', 'connectx7', 'e810', 'mthca']
  test('clients-' + card, with_fabric, args: files('clients.sh'), env: fabric_env + {'CARD': card},
    suite: 'profiles', protocol: 'tap', timeout: 300)
  test('middleware-' + card, with_fabric, args: files('clients.sh'), depends: mpi_program,
    env: fabric_env + {'CARD': card, 'MPI_PROGRAM': mpi_program.full_path()},
    suite: 'slow', protocol: 'tap', timeout: 900, is_parallel: false)
endforeach
