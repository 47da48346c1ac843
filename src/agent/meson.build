agent_sources = files('agent.c', 'client.c', 'fifo.c', 'loop.c', 'run_dir.c')
subdir('cm')
subdir('fabric')
subdir('mad')

agent = declare_dependency(
  link_with: static_library('agent', agent_sources, dependencies: [link, cm, mgmt]),
  dependencies: [link, cm, mgmt],
)
