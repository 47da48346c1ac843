# `verbena fault`
running_options = behaviour_options + {'suite': 'faults'}
running = executable('running', 'running.c', dependencies: harness)
running_cm = executable('running_cm', 'running_cm.c',
  link_with: rdma_harness, dependencies: [harness, librdmacm])
foreach name, arguments : {
  'running': [on_adapter, running],
  'running-udp': [on_adapter, running, '--udp'],
  'running-clean': [verbena, 'run', '--error-exitcode', '9', '--', running],
  'running-cm': [on_adapter, running_cm],
  'running-cm-udp': [on_adapter, running_cm, '--udp'],
  'running-command': files('running.sh'),
}
  test(name, with_fabric, args: arguments, kwargs: running_options)
endforeach

# --fault
foreach name, ways : {'packets': ['--udp'], 'requests': ['--udp', '--extended'], 'lazy': []}
  program = executable(name, name + '.c', dependencies: harness)
  test(name, with_fabric, args: [on_adapter, program], kwargs: running_options)
  foreach way : ways
    test(name + way.substring(1), with_fabric, args: [on_adapter, program, way],
      kwargs: running_options)
  endforeach
endforeach
calls = executable('calls', 'calls.c', dependencies: [libibverbs, librdmacm, cc.find_library('dl')])
test('inject-command', with_fabric, args: files('inject.sh'),
  kwargs: running_options + {
    'env': fabric_env + {'BUILD': meson.project_build_root()},
    'depends': running_options['depends'] + [calls, verbena_cmpost, verbena_demo],
  })
test('inject-clients', with_fabric, args: files('clients.sh'), is_parallel: false,
  kwargs: running_options + {'env': fabric_env + {'BUILD': meson.project_build_root()}})

# Programs of the behaviour suite, which are correct, and so must not notice.
storm = 'drop=0.3%,reorder=1%,duplicate=2%,corrupt=0.1%,delay=10us'
foreach name, faults : {
  'srq': {'lazy': 'lazy'},
  'windows': {'lazy': 'lazy', 'storm': storm},
  'xrc': {'storm': storm, 'doubled': 'duplicate=100%'},
}
  foreach way, spec : faults
    # Under lazy, the completions of a destroyed QP stay.
    cases = way == 'lazy' ? ['!(destroyed_qp_*)'] : []
    test(name + '-' + way, with_fabric, kwargs: running_options,
      args: [verbena, 'run', '--fault', spec, '--seed', '1', '--', behaviour_programs[name], cases])
  endforeach
endforeach

# What a subnet manager does to a port
libibumad = dependency('libibumad', required: false, disabler: true)
managed = executable('managed', 'managed.c', dependencies: [harness, libibumad])
test('managed', with_fabric, args: [on_adapter, managed], kwargs: running_options)
test('managed-clean', with_fabric,
  args: [verbena, 'run', '--error-exitcode', '9', '--', managed, 'a_connection_*'],
  kwargs: running_options)
executable('set_pkeys', 'set_pkeys.c', dependencies: [harness_base, libibumad])
test('partitions', with_fabric, args: files('partitions.sh'), kwargs: running_options)
