# Debian's middleware, unmodified. Each entry is a script, NAME.sh.
mpi = dependency('ompi-c', required: false, disabler: true)
mpi_program = executable('mpi', 'mpi.c', dependencies: mpi)

middleware_options = {'suite': 'middleware', 'protocol': 'tap', 'timeout': 600}

foreach name : ['dapl', 'fio', 'libfabric', 'pyverbs', 'qperf', 'ucx', 'xsrq']
  test(name, with_fabric, args: files(name + '.sh'), env: fabric_env, kwargs: middleware_options)
endforeach

test('mpi', with_fabric, args: files('mpi.sh'), depends: mpi_program, is_parallel: false,
  env: fabric_env + {'MPI_PROGRAM': mpi_program.full_path()}, kwargs: middleware_options)

cache_program = executable('cache', 'cache.c', dependencies: mpi)
test('cache', with_fabric, args: files('cache.sh'), depends: cache_program,
  env: fabric_env + {'CACHE_PROGRAM': cache_program.full_path()},
  kwargs: middleware_options + {'suite': 'slow'})
