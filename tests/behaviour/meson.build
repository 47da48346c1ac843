subdir('harness')

# Each program, NAME.c, runs with direct copy on "auto" and "off", and in the further ways listed:
#   loopback  both ends are in one process
#   extended  sends are posted with ibv_wr_*()
#   seccomp   the system calls of direct copy fail with EPERM
#   udp       the two ends are in separate fabrics, and speak RoCEv2
#   nobody    as an unprivileged user
#   check     under the checker, which must change no outcome
#   clean     the same, and it must find no error
behaviour_tests = {
  'atomic': ['loopback', 'extended', 'clean', 'udp'],
  'cq': ['loopback', 'check'],
  'device': ['nobody'],
  'domains': [],
  'drain': ['udp'],
  'errors': ['loopback', 'extended'],
  'events': ['loopback'],
  'extended_cq': [],
  'extended_qp': [],
  'footprint': [],
  'guest': ['nobody', 'check'],
  'hosts': [],
  'lanes': ['extended'],
  'limits': [],
  'liveness': [],
  'memory': ['loopback', 'seccomp', 'nobody', 'check', 'udp'],
  'multicast': ['loopback'],
  'ordering': ['loopback', 'seccomp', 'nobody', 'extended', 'clean', 'udp'],
  'paging': ['seccomp', 'check'],
  'posting': ['loopback'],
  'progress': ['seccomp'],
  'regions': ['check'],
  'retries': ['loopback'],
  'revocation': ['nobody'],
  'srq': ['loopback', 'udp'],
  'states': ['check'],
  'threads': ['clean'],
  'transfer': ['loopback', 'seccomp', 'nobody', 'extended', 'clean', 'udp'],
  'unreliable': ['loopback', 'check', 'udp'],
  'unsupported': [],
  'volume': [],
  'windows': ['extended', 'check', 'udp'],
  'xrc': ['extended', 'check'],
}

behaviour_options = {
  'suite': 'behaviour',
  'protocol': 'tap',
  'env': fabric_env + {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
  'depends': [verbena, verbena_agent, verbena_library, verbena_reporter],
  'timeout': 600,
}
on_adapter = [verbena, 'run', '--']

behaviour_programs = {}
foreach name, ways : behaviour_tests
  program = executable(name, name + '.c', dependencies: harness)
  behaviour_programs += {name: program}
  commands = {
    'auto': [verbena, 'run', '--direct-copy', 'auto', '--', program],
    'off': [verbena, 'run', '--direct-copy', 'off', '--', program],
    'loopback': [on_adapter, program, '--loopback'],
    'extended': [on_adapter, program, '--extended'],
    'seccomp': [on_adapter, program, '--forbid-direct-copy'],
    'udp': [on_adapter, program, '--udp'],
    'nobody': [files('as-nobody'), program],
    'check': [verbena, 'run', '--check', '--', program],
    'clean': [verbena, 'run', '--error-exitcode', '9', '--', program],
  }
  foreach way : ['auto', 'off'] + ways
    test(name + '-' + way, with_fabric, args: commands[way], kwargs: behaviour_options)
  endforeach
endforeach

# The tools cannot run a program that is already built with a sanitizer.
if get_option('b_sanitize') == 'none'
  tour = executable('tour', 'tour.c', dependencies: harness)
  # With a high vm.mmap_rnd_bits, gcc 12's sanitizer can collide with a PIE.
  tour_asan = executable('tour-asan', 'tour.c', harness_sources, dependencies: harness_base,
    c_args: '-fsanitize=address', link_args: ['-fsanitize=address', '-no-pie'])
  tour_tsan = executable('tour-tsan', 'tour.c', harness_sources, dependencies: harness_base,
    c_args: '-fsanitize=thread', link_args: ['-fsanitize=thread', '-no-pie'])
  tools = {
    'asan': [tour_asan],
    'tsan': [files('under-tsan'), tour_tsan],
    'valgrind': ['valgrind', '--quiet', '--error-exitcode=9', tour],
    'gdb': ['gdb', '--nx', '--batch-silent', '--return-child-result', '-ex', 'break breakpoint',
      '-ex', 'run', '-ex', 'shell sleep 0.5', '-ex', 'continue', tour],
  }
  foreach tool, command : tools
    test('tour-' + tool, with_fabric, args: [on_adapter, command], kwargs: behaviour_options)
  endforeach
endif
