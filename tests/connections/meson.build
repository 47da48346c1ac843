librdmacm = dependency('librdmacm', required: false, disabler: true)
rdma_harness = static_library('rdma_harness', 'rdma.c', dependencies: [harness, librdmacm])

connection_tests = {}
foreach name : ['rdma_address', 'rdma_channel', 'rdma_connect', 'rdma_device', 'rdma_process']
  connection_tests += {name: executable(name, name + '.c',
    link_with: rdma_harness, dependencies: [harness, librdmacm])}
endforeach
connection_tests += {'ibcm': executable('ibcm', 'ibcm.c',
  link_with: rdma_harness, dependencies: [harness, librdmacm, compat])}

foreach name, program : connection_tests
  test(name, with_fabric, args: [verbena, 'run', '--', program],
    env: fabric_env + {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
    suite: 'connections', protocol: 'tap', timeout: 300)
endforeach

test('tools', with_fabric, args: files('tools.sh'), env: fabric_env,
  suite: 'connections', protocol: 'tap', timeout: 600)
