simulate = executable('simulate',
  'connection.c', 'main.c', 'model.c', 'network.c', 'plan.c', 'queue_pair.c',
  include_directories: '..',
  dependencies: [transport, cm],
)

test('simulation', simulate, args: get_option('b_sanitize') == 'none' ? '100000' : '20000',
  suite: 'simulation', protocol: 'tap', timeout: 300)
