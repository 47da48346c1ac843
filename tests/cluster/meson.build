foreach name : ['jobs', 'nodes', 'ssh']
  test(name, with_fabric, args: files(name + '.sh'), env: fabric_env,
    suite: 'cluster', protocol: 'tap', timeout: 300)
endforeach

test('hpcc', with_fabric, args: files('hpcc.sh'), env: fabric_env,
  suite: 'slow', protocol: 'tap', timeout: 600, is_parallel: false)
