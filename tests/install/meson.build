install_env = fabric_env + {'ACTIONLINT_PREFIX': meson.current_build_dir() / 'actionlint'}
if mpi.found()
  install_env += {'MPI_PROGRAM': mpi_program.full_path()}
endif

# Two of these build the products from a fresh clone, and so start early.
foreach name, priority : {'containers': 0, 'manual': 0, 'package': 1, 'recipes': 0, 'tree': 1}
  test(name, with_fabric, args: files(name + '.sh'), env: install_env, priority: priority,
    suite: 'install', protocol: 'tap', timeout: 900)
endforeach
