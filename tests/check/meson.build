scenario_needs = [harness, dependency('jansson')]
scenario = declare_dependency(
  link_with: static_library('scenario', 'scenario.c', dependencies: scenario_needs),
  # Findings with one stack are folded, so each scenario must keep its frame.
  compile_args: ['-fno-optimize-sibling-calls', '-Wno-missing-field-initializers'],
  dependencies: scenario_needs,
)

check_options = behaviour_options + {'suite': 'check'}
reporting = ['sh', '-c', 'exec "$VERBENA" run --report "$VERBENA_DIR/.report" "$@"', 'sh']

modes = {'hazards': '--check=pedantic', 'profile': '--profile=mthca',
  'races': '--check=races', 'races_between': '--check=races'}

foreach name : ['calls', 'connections', 'fabric', 'hangs', 'hazards', 'keys', 'pages', 'lifetimes', 'profile',
    'races', 'races_between', 'requests']
  program = executable(name, name + '.c',
    link_with: rdma_harness, dependencies: [scenario, librdmacm])
  mode = modes.get(name, '--check')
  test('rules-' + name, with_fabric, args: [reporting, mode, program], kwargs: check_options)
  if name == 'calls'
    test('rules-calls-extended', with_fabric, args: [reporting, program, '--extended'],
      kwargs: check_options)
  endif
endforeach

outside = executable('outside', 'outside.c', dependencies: scenario)
test('rules-outside', with_fabric, args: [reporting, outside, '--udp'], kwargs: check_options)

memlock = executable('memlock', 'memlock.c', dependencies: scenario)
test('rules-memlock', with_fabric, args: [reporting, '--profile', 'connectx6', memlock, 'card_*'],
  kwargs: check_options)
test('rules-memlock-default', with_fabric, args: [reporting, memlock, 'default_*'],
  kwargs: check_options)

executable('repeats', 'repeats.c', dependencies: libibverbs)
test('checker', with_fabric, args: files('command.sh'), env: fabric_env,
  suite: 'check', protocol: 'tap', timeout: 300)
