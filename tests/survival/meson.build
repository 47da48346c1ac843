scarcity = shared_library('scarcity', 'scarcity.c',
  include_directories: src_include,
  override_options: ['b_sanitize=none'],
  c_args: '-fno-builtin',
)

survival = declare_dependency(
  link_with: [rdma_harness, static_library('survival', 'fabric.c',
    include_directories: '../connections', dependencies: [harness, librdmacm])],
  include_directories: '../connections',
  dependencies: [harness, librdmacm],
)

# Each entry is a program, NAME.c, and what else it is made of.
survival_tests = {
  'agent_death': [],
  'agent_death_cm': [],
  'agent_stop': [],
  'exhaustion': declare_dependency(sources: 'errand.c'),
  'garbage': [control, declare_dependency(sources: 'garbage_mads.c')],
  'kills': declare_dependency(sources: ['crowd_cm.c', 'crowd_verbs.c']),
  'rlimits': control,
  'scribbles': [],
  'strangers': control,
}

foreach name, parts : survival_tests
  program = executable(name, name + '.c', dependencies: [survival, parts])
  test(name, with_fabric, args: ['env', 'LD_PRELOAD=' + scarcity.full_path(), on_adapter, program],
    kwargs: behaviour_options + {
      'suite': 'survival',
      'depends': behaviour_options['depends'] + scarcity,
    })
endforeach
