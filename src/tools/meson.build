# What the command and these programs share.
tools_common = declare_dependency(
  link_with: static_library('tools_common',
    'common/die.c', 'common/rule_text.c', 'common/suppressions.c', 'common/text.c',
    'common/report_file.c', 'ipoib/arguments.c',
    dependencies: base,
  ),
  dependencies: base,
)

# An ordinary verbs program, which `verbena demo` and `verbena doctor` run on the adapter.
demo_sources = files('demo/main.c', 'demo/side.c')

# The program on libibcm that `verbena cmpost` runs there.
cmpost_sources = files(
  'cmpost/client.c', 'cmpost/main.c', 'cmpost/report.c', 'cmpost/server.c', 'cmpost/tool.c',
)

# The program that `verbena ipoib` runs there.
ipoib_sources = files('ipoib/adapter.c', 'ipoib/groups.c', 'ipoib/main.c', 'ipoib/stack.c')

# The program that prints the checker's findings.
reporter_sources = files(
  'reporter/main.c', 'reporter/print.c', 'reporter/server.c',
  'reporter/summary.c', 'reporter/symbols.c', 'reporter/traffic.c',
)
