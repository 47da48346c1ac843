install_env = fabric_env + {'ACTIONLINT_PREFIX': meson.current_build_dir() / 'actionlint'}
if mpi.found()
  install_env += {'MPI_PROGRAM': mpi_program.full_path()}
endif

# The last two build the products from a fresh clone.
foreach name : ['containers', 'manual', 'recipes', 'tree', 'package']
  test(name, with_fabric, args: files(name + '.sh'), env: install_env, protocol: 'tap',
    timeout: 900, priority: name == 'tree' ? 1 : 0, suite: name == 'package' ? 'slow' : 'install')
endforeach
