test('wire', with_fabric, kwargs: behaviour_options + {'suite': 'roce'},
  args: [on_adapter, executable('wire', 'wire.c', dependencies: [harness, wire]), '--udp'])
test('command', with_fabric, args: files('command.sh'), env: fabric_env,
  suite: 'roce', protocol: 'tap', timeout: 300)

# Both ends spin, so these run alone.
foreach name : ['linux', 'namespaces', 'router']
  test(name, with_fabric, args: files(name + '.sh'), env: fabric_env,
    suite: 'roce', protocol: 'tap', timeout: 900, is_parallel: false)
endforeach
