test('ipoib', with_fabric, args: files('ipoib.sh'), env: fabric_env,
  suite: 'ipoib', protocol: 'tap', timeout: 600)
