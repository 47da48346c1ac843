# Both ends spin, so these run alone.
foreach name : ['linux', 'namespaces']
  test(name, with_fabric, args: files(name + '.sh'), env: fabric_env,
    suite: 'roce', protocol: 'tap', timeout: 900, is_parallel: false)
endforeach
