# The script builds its subject with each tool. This build is for the warnings and for lint.
executable('subject', 'subject.c', dependencies: [libibverbs, threads])

if get_option('b_sanitize') == 'none'
  test('memory_tools', with_fabric, args: files('tools.sh'), env: fabric_env,
    suite: 'memory_tools', protocol: 'tap', timeout: 300)
endif
