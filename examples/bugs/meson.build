# Faulty programs, to try with `verbena run --check -- build/examples/bugs/NAME`.
foreach name : ['never_armed', 'off_by_one', 'reused_buffer', 'stale_key', 'wrong_psn']
  executable(name, name + '.c', dependencies: libibverbs)
endforeach
