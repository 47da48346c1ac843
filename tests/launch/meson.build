executable('careless', 'careless.c', dependencies: libibverbs)
executable('confined', 'confined.c',
  include_directories: src_include, dependencies: [libibverbs, librdmacm])
executable('small_stack', 'small_stack.c',
  include_directories: src_include, dependencies: [libibverbs, librdmacm, threads])
executable('launcher', 'launcher.c', link_args: '-static', override_options: ['b_sanitize=none'])

foreach name : ['explore', 'sandbox', 'verdict']
  test(name, with_fabric, args: files(name + '.sh'), env: fabric_env,
    suite: 'launch', protocol: 'tap', timeout: 300)
endforeach
