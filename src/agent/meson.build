agent_sources = files('admission.c', 'agent.c', 'client.c', 'fault.c', 'status.c', 'takeover.c')
subdir('base')
subdir('fabric')
subdir('mad')
subdir('cm')

agent = declare_dependency(
  link_with: static_library('agent', agent_sources, dependencies: [link, cm, mgmt]),
  dependencies: [link, cm, mgmt],
)
