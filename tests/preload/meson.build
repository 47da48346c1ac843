demo_by_dlopen = executable('demo-by-dlopen', 'by_dlopen.c', demo_sources,
  dependencies: [tools_common, verbs_headers],
)

foreach name : ['exports', 'loader', 'sysfs', 'counters']
  test(name, with_fabric, args: files(name + '.sh'), env: fabric_env,
    suite: 'preload', protocol: 'tap', timeout: 300)
endforeach

foreach name : ['hooks', 'walks']
  program = executable(name, name + '.c',
    c_args: ['-U_FILE_OFFSET_BITS', '-U_FORTIFY_SOURCE'],
    include_directories: '..',
    dependencies: [base, cmocka],
  )
  test(name, with_fabric, args: [verbena, 'run', '--', program],
    env: fabric_env + {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
    suite: 'preload', protocol: 'tap', timeout: 120)
endforeach

# loader.sh builds it again, in several ways.
shared_module('plugin', 'plugin.c', dependencies: [libibverbs, librdmacm])
