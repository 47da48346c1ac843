foreach name : ['jobs', 'nodes', 'ssh']
  test(name, with_fabric, args: files(name + '.sh'), env: fabric_env,
    suite: 'cluster', protocol: 'tap', timeout: 300)
endforeach
