restless = executable('restless', 'restless.c', dependencies: libibverbs)

test('capture', with_fabric, args: files('capture.sh'),
  env: fabric_env + {'RESTLESS': restless.full_path()}, depends: restless,
  suite: 'capture', protocol: 'tap', timeout: 300, is_parallel: false)
