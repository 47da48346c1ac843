enforced = executable('enforced', 'enforced.c', dependencies: harness)

foreach profile : ['default', 'connectx3', 'connectx6', 'connectx7', 'e810', 'mthca']
  test('enforced-' + profile, with_fabric, args: [verbena, 'run', '--profile', profile, enforced],
    kwargs: behaviour_options + {'suite': 'profiles'})
endforeach

foreach name : ['files', 'programs']
  test('profile-' + name, with_fabric, args: files(name + '.sh'), depends: enforced,
    env: fabric_env + {'ENFORCED': enforced.full_path()},
    suite: 'profiles', protocol: 'tap', timeout: 600, is_parallel: name == 'files')
endforeach
