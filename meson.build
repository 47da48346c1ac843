project('verbena', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'warning_level=2', 'b_lundef=true'],
)

cc = meson.get_compiler('c')
fs = import('fs')

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DVERBENA_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-fvisibility=hidden',
    '-ffunction-sections',
    '-Wformat=2',
    '-Wimplicit-fallthrough',
    '-Wmissing-prototypes',
    '-Wpointer-arith',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wundef',
    '-Wvla',
    '-Wwrite-strings',
    '-Wno-unused-parameter',
  ),
  language: 'c',
)

src_include = include_directories('src')
threads = dependency('threads')
# Test programs link against the stock library. Ours takes only its headers: linking would pin
# the system's copy in a program that ships a newer one.
libibverbs = dependency('libibverbs')
verbs_headers = libibverbs.partial_dependency(compile_args: true, includes: true)

# The products stand side by side, which is how they find each other. Each takes `kwargs: product`.
product_directory = get_option('libdir') / 'verbena'
product = {'install': true, 'install_dir': product_directory}

# One static library and one dependency object for each layer, from the bottom up.
subdir('src/base')
subdir('src/wire')
subdir('src/transport')
subdir('src/cm')
subdir('src/mgmt')
subdir('src/ipoib')
subdir('src/control')
subdir('src/link')
subdir('src/device')
subdir('profiles')
subdir('src/check')
subdir('src/agent')
subdir('src/preload')
subdir('src/tools')
subdir('src/cli')
subdir('compat')
subdir('tests/sanitize')

verbena_agent = executable('verbena-agent', 'src/agent/main.c',
  dependencies: [agent, agent_sanitizer_options], kwargs: product)
verbena_library = shared_library('verbena',
  link_whole: [loader_hooks, hooks, verbs, connections],
  dependencies: [check, cm],
  link_args: library_link_args,
  link_depends: export_map,
  kwargs: product,
)
verbena = executable('verbena', cli_sources,
  dependencies: [agent, tools_common, dependency('inih'), dependency('jansson')],
  kwargs: product,
)
verbena_demo = executable('verbena-demo', demo_sources,
  dependencies: [tools_common, libibverbs],
  kwargs: product,
)
verbena_reporter = executable('verbena-report', reporter_sources,
  dependencies: [tools_common, control, dependency('libdw'), dependency('jansson')],
  kwargs: product,
)
verbena_cmpost = executable('verbena-cmpost', cmpost_sources,
  dependencies: [tools_common, compat],
  install_rpath: '$ORIGIN/compat',
  kwargs: product,
)
verbena_ipoib = executable('verbena-ipoib', ipoib_sources,
  dependencies: [tools_common, control, ipoib, libibverbs,
    dependency('libibumad'), dependency('libmnl')],
  kwargs: product,
)

subdir('packaging')
subdir('examples/bugs')
subdir('tests')
subdir('bench')
