simulate = executable('simulate',
  'connection.c', 'main.c', 'model.c', 'network.c', 'plan.c', 'queue_pair.c', 'unreliable.c',
  include_directories: '..',
  dependencies: [transport, cm, sim_wire],
)

test('simulation', simulate, args: get_option('b_sanitize') == 'none' ? '100000' : '20000',
  suite: 'simulation', protocol: 'tap', timeout: 300)
