executable('forbid', 'forbid.c', include_directories: src_include)

foreach name : ['doctor', 'fabric', 'report', 'run', 'usage']
  test(name, with_fabric, args: files(name + '.sh'), env: fabric_env,
    suite: 'cli', protocol: 'tap', timeout: 300)
endforeach
