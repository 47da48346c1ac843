device_sources = files('engine.c')
subdir('cm')
subdir('fault')
subdir('memory')
subdir('objects')
subdir('progress')
subdir('queues')
subdir('stats')

device = declare_dependency(
  link_with: static_library('device', device_sources, dependencies: [link, cm]),
  dependencies: [link, cm],
)
