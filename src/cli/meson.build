cli_sources = files(
  'agent.c',
  'launch.c',
  'main.c',
  'options.c',
  'run.c',
  'status.c',
)
