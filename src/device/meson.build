device_sources = files('adapter.c', 'notices.c', 'observer.c', 'verify.c')
subdir('cm')
subdir('engine')
subdir('fault')
subdir('inspect')
subdir('memory')
subdir('objects')
subdir('progress')
subdir('queues')

device = declare_dependency(
  link_with: static_library('device', device_sources, dependencies: [link, cm]),
  dependencies: [link, cm],
)
