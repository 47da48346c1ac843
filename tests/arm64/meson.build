# For `make arm64`. Meson runs the unit tests under qemu-user by itself.
if meson.is_cross_build()
  emulated = []
  foreach name : ['atomic', 'errors', 'ordering', 'transfer', 'unreliable']
    emulated += behaviour_programs[name]
  endforeach
  test('emulated', with_fabric,
    args: [files('emulate'), meson.get_external_property('sys_root'), files('programs.sh')],
    env: fabric_env,
    depends: [emulated, verbena, verbena_agent, demo_by_dlopen, verbena_demo, verbena_library,
      verbena_reporter],
    suite: 'arm64', protocol: 'tap', timeout: 600)
endif
