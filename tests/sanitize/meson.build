agent_sanitizer_options = []
if get_option('b_sanitize') != 'none'
  agent_sanitizer_options = declare_dependency(
    sources: files('agent_options.c'),
    compile_args: '-DREPORTS="@0@"'.format(meson.project_build_root() / 'reports'),
    link_args: '-rdynamic',
  )
endif
