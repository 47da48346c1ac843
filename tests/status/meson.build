stuck = executable('stuck', 'stuck.c', link_with: rdma_harness,
  include_directories: '../connections', dependencies: [harness, librdmacm])
test('stuck', with_fabric, args: [on_adapter, stuck],
  kwargs: behaviour_options + {'suite': 'status'})

test('top', with_fabric, args: files('top.sh'), env: fabric_env,
  suite: 'status', protocol: 'tap', timeout: 300)
