test('scripts', with_fabric, args: files('scripts.sh'), env: fabric_env,
  suite: 'scripts', protocol: 'tap', timeout: 300)
