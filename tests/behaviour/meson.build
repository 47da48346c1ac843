subdir('harness')

# Each program, FOLDER/NAME.c, runs with direct copy on "auto" and "off", and in the further ways listed:
#   loopback  both ends are in one process
#   extended  sends are posted with ibv_wr_*()
#   seccomp   the system calls of direct copy fail with EPERM
#   udp       the two ends are in separate fabrics, and speak RoCEv2
#   nobody    as an unprivileged user
#   check     under the checker, which must change no outcome
#   clean     the same, and it must find no error
behaviour_tests = {
  'memory/memory': ['loopback', 'seccomp', 'nobody', 'check', 'udp'],
  'memory/paging': ['seccomp', 'check'],
  'memory/regions': ['check'],
  'memory/revocation': ['nobody'],
  'memory/windows': ['extended', 'check', 'udp'],
  'objects/device': ['nobody'],
  'objects/domains': [],
  'objects/events': ['loopback'],
  'objects/hosts': [],
  'objects/limits': [],
  'preload/footprint': [],
  'preload/guest': ['nobody', 'check'],
  'preload/unsupported': [],
  'progress/lanes': ['extended'],
  'progress/liveness': [],
  'progress/progress': ['seccomp'],
  'progress/threads': ['clean'],
  'queues/cq': ['loopback', 'check'],
  'queues/drain': ['udp'],
  'queues/extended_cq': [],
  'queues/extended_qp': [],
  'queues/multicast': ['loopback'],
  'queues/posting': ['loopback'],
  'queues/srq': ['loopback', 'udp'],
  'queues/states': ['check'],
  'queues/xrc': ['extended', 'check'],
  'transport/atomic': ['loopback', 'extended', 'clean', 'udp'],
  'transport/errors': ['loopback', 'extended'],
  'transport/ordering': ['loopback', 'seccomp', 'nobody', 'extended', 'clean', 'udp'],
  'transport/retries': ['loopback'],
  'transport/transfer': ['loopback', 'seccomp', 'nobody', 'extended', 'clean', 'udp'],
  'transport/unreliable': ['loopback', 'check', 'udp'],
  'transport/volume': [],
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
foreach path, ways : behaviour_tests
  name = fs.name(path)
  program = executable(name, path + '.c', dependencies: harness)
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
  tour = executable('tour', 'preload/tour.c', dependencies: harness)
  # With a high vm.mmap_rnd_bits, gcc 12's sanitizer can collide with a PIE.
  tour_asan = executable('tour-asan', 'preload/tour.c', harness_sources, dependencies: harness_base,
    c_args: '-fsanitize=address', link_args: ['-fsanitize=address', '-no-pie'])
  tour_tsan = executable('tour-tsan', 'preload/tour.c', harness_sources, dependencies: harness_base,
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
