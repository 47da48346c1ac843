cli_sources = files(
  'agent.c',
  'demo.c',
  'doctor.c',
  'finding.c',
  'inspect.c',
  'launch.c',
  'main.c',
  'options.c',
  'probe.c',
  'run.c',
  'status.c',
)

# An ordinary verbs program, which `verbena demo` and `verbena doctor` run on the adapter.
demo_sources = files('demo/main.c', 'demo/side.c')
