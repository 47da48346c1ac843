subdir('harness')

# Each program, FOLDER/NAME.c, runs in every column of the matrix, and in the further ways listed:
#   loopback  both ends are in one process
#   extended  sends are posted with ibv_wr_*()
#   seccomp   the system calls of direct copy fail with EPERM
#   nobody    as an unprivileged user
# "clean" says that the program makes no mistake, so the checker must find no error in it.
behaviour_tests = {
  'memory/memory': ['loopback', 'seccomp', 'nobody'],
  'memory/paging': ['seccomp'],
  'memory/pinning': [],
  'memory/regions': [],
  'memory/revocation': ['nobody'],
  'memory/shared': ['nobody'],
  'memory/unpinnable': [],
  'memory/windows': ['extended'],
  'model/model': ['clean'],
  'objects/device': ['nobody'],
  'objects/domains': [],
  'objects/event_loops': [],
  'objects/events': ['loopback'],
  'objects/handles': [],
  'objects/hosts': [],
  'objects/limits': [],
  'preload/footprint': [],
  'preload/guest': ['nobody'],
  'preload/unsupported': [],
  'progress/lanes': ['extended'],
  'progress/liveness': [],
  'progress/progress': ['seccomp'],
  'progress/threads': ['clean'],
  'queues/cq': ['loopback'],
  'queues/drain': [],
  'queues/extended_cq': [],
  'queues/extended_qp': [],
  'queues/multicast': ['loopback'],
  'queues/posting': ['loopback'],
  'queues/srq': ['loopback'],
  'queues/states': [],
  'queues/xrc': ['extended'],
  'transport/atomic': ['loopback', 'extended', 'clean'],
  'transport/errors': ['loopback', 'extended'],
  'transport/ordering': ['loopback', 'seccomp', 'nobody', 'extended', 'clean'],
  'transport/retries': ['loopback'],
  'transport/transfer': ['loopback', 'seccomp', 'nobody', 'extended', 'clean'],
  'transport/unreliable': ['loopback'],
  'transport/volume': [],
}

behaviour_parts = {
  'pinning': files('memory/giving_up.c'),
  'unpinnable': files('memory/giving_up.c'),
  'model': files('model/completions.c', 'model/end.c', 'model/memory.c', 'model/plan.c',
    'model/post.c'),
}

behaviour_options = {
  'suite': 'behaviour',
  'protocol': 'tap',
  'env': fabric_env + {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
  'depends': [verbena, verbena_agent, verbena_library, verbena_reporter],
  'timeout': 600,
}
on_adapter = [verbena, 'run', '--']
columns = ['rings', 'indirect', 'udp', 'check', 'lossy']
# These start first.
longest = ['lanes', 'limits', 'liveness', 'model', 'progress', 'retries', 'volume']
loss = 'drop=1%,reorder=1%,duplicate=1%'

behaviour_programs = {}
foreach path, ways : behaviour_tests
  name = fs.name(path)
  program = executable(name, path + '.c', behaviour_parts.get(name, []), dependencies: harness)
  behaviour_programs += {name: program}
  commands = {
    'rings': [on_adapter, program],
    'indirect': [verbena, 'run', '--direct-copy', 'off', '--', program],
    'udp': [on_adapter, program, '--udp'],
    'check': [verbena, 'run', 'clean' in ways ? '--error-exitcode=9' : '--check', '--', program],
    'lossy': [verbena, 'run', '--fault', loss, '--seed', '1', '--', program],
    'loopback': [on_adapter, program, '--loopback'],
    'extended': [on_adapter, program, '--extended'],
    'seccomp': [on_adapter, program, '--forbid-direct-copy'],
    'nobody': [files('as-nobody'), program],
  }
  # Each loss makes a whole window go again, so a gibibyte takes too long for `make test`.
  if name == 'volume'
    test('volume-lossy-longest', with_fabric, args: [commands['lossy'], 'longest_*'],
      kwargs: behaviour_options + {'suite': 'slow'})
    commands += {'lossy': [commands['lossy'], '!(longest_*)']}
  endif
  foreach way, command : commands
    if way in columns + ways
      test(name + '-' + way, with_fabric, args: command, priority: name in longest ? 1 : 0,
        kwargs: behaviour_options + {'suite': ['behaviour', 'on-' + way]})
    endif
  endforeach
endforeach

# The tools cannot run a program that is already built with a sanitizer.
if get_option('b_sanitize') == 'none'
  allocators = {
    'jemalloc': ['LD_PRELOAD=libjemalloc.so.2'],
    'tcmalloc': ['LD_PRELOAD=libtcmalloc_minimal.so.4', 'TCMALLOC_AGGRESSIVE_DECOMMIT=true'],
  }
  foreach allocator, variables : allocators
    test('pinning-' + allocator, with_fabric, kwargs: behaviour_options,
      args: ['env', variables, on_adapter, behaviour_programs['pinning'], 'allocator_*'])
  endforeach

  tour = executable('tour', 'preload/tour.c', dependencies: harness)
  # With a high vm.mmap_rnd_bits, gcc 12's sanitizer can collide with a PIE.
  tour_asan = executable('tour-asan', 'preload/tour.c', harness_sources, dependencies: harness_base,
    c_args: '-fsanitize=address', link_args: ['-fsanitize=address', '-no-pie'])
  tour_tsan = executable('tour-tsan', 'preload/tour.c', harness_sources, dependencies: harness_base,
    c_args: '-fsanitize=thread', link_args: ['-fsanitize=thread', '-no-pie'])
  tools = {
    'asan': [tour_asan],
    'asan-check': ['env', 'VERBENA_CHECK=on', tour_asan],
    'tsan': [files('under-tsan'), tour_tsan],
    'valgrind': ['valgrind', '--quiet', '--error-exitcode=9', tour],
    'gdb': ['gdb', '--nx', '--batch-silent', '--return-child-result', '-ex', 'break breakpoint',
      '-ex', 'run', '-ex', 'shell sleep 0.5', '-ex', 'continue', tour],
  }
  foreach tool, command : tools
    test('tour-' + tool, with_fabric, args: [on_adapter, command], kwargs: behaviour_options)
  endforeach
endif
