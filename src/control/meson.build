control_sources = files('capture.c', 'hold_queue.c', 'silence.c')
subdir('client')
subdir('protocol')
subdir('settings')

control = declare_dependency(
  link_with: static_library('control', control_sources, dependencies: wire),
  dependencies: [wire, cc.find_library('dl', required: false)],
)
