demo_by_dlopen = executable('demo-by-dlopen', 'by_dlopen.c', demo_sources,
  dependencies: [tools_common, verbs_headers],
)

foreach name : ['exports', 'loader', 'sysfs', 'counters']
  test(name, with_fabric, args: files(name + '.sh'), env: fabric_env,
    suite: 'preload', protocol: 'tap', timeout: 300)
endforeach

hooks_test = executable('hooks', 'hooks.c',
  c_args: ['-U_FILE_OFFSET_BITS', '-U_FORTIFY_SOURCE'],
  include_directories: '..',
  dependencies: [base, cmocka],
)
test('hooks', with_fabric, args: [verbena, 'run', '--', hooks_test],
  env: fabric_env + {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
  suite: 'preload', protocol: 'tap', timeout: 120)

# loader.sh builds it again, in several ways.
shared_module('plugin', 'plugin.c', dependencies: [libibverbs, librdmacm])
