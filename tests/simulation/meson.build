simulate = executable('simulate',
  'connection.c', 'fast_path.c', 'main.c', 'model.c', 'network.c', 'plan.c', 'queue_pair.c',
  'unreliable.c',
  link_args: '-Wl,--wrap=transport_receive_any,--wrap=transport_transmit_any',
  include_directories: '..',
  dependencies: [transport, cm, sim_wire],
)

test('simulation', simulate, args: get_option('b_sanitize') == 'none' ? '100000' : '20000',
  suite: 'simulation', protocol: 'tap', timeout: 300)
