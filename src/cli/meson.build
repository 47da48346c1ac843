cli_sources = files(
  'agent.c',
  'checking.c',
  'cmpost.c',
  'demo.c',
  'doctor.c',
  'explain.c',
  'fault.c',
  'fault_list.c',
  'finding.c',
  'inspect.c',
  'ipoib.c',
  'ipoib/arguments.c',
  'launch.c',
  'main.c',
  'man_pages.c',
  'manual.c',
  'options.c',
  'probe.c',
  'profiles.c',
  'profiles/devinfo.c',
  'profiles/ini.c',
  'profiles/load.c',
  'run.c',
  'status.c',
  'status/diagnosis.c',
  'status/exam_qp.c',
  'status/json.c',
  'status/snapshot.c',
  'status/tables.c',
  'status/words.c',
  'suppressions.c',
  'text.c',
  'top.c',
  'top/frame.c',
  'top/screen.c',
  'wait.c',
)

# An ordinary verbs program, which `verbena demo` and `verbena doctor` run on the adapter.
demo_sources = files('demo/main.c', 'demo/side.c', 'die.c')

# The program on libibcm that `verbena cmpost` runs there.
cmpost_sources = files(
  'cmpost/client.c', 'cmpost/main.c', 'cmpost/report.c', 'cmpost/server.c', 'cmpost/tool.c',
  'die.c',
)

# The program that `verbena ipoib` runs there.
ipoib_sources = files(
  'die.c', 'ipoib/adapter.c', 'ipoib/arguments.c', 'ipoib/groups.c', 'ipoib/main.c',
  'ipoib/stack.c',
)

# The program that prints the checker's findings.
reporter_sources = files(
  'manual.c', 'reporter/main.c', 'reporter/print.c', 'reporter/symbols.c', 'suppressions.c',
  'text.c',
)
