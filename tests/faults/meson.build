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
