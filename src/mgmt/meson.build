mgmt = declare_dependency(
  link_with: static_library('mgmt',
    'client.c', 'joiner.c', 'link.c', 'manager.c', 'pma.c', 'reception.c', 'rmpp.c', 'route.c',
    'sa.c', 'sa_group.c', 'sa_path.c', 'sa_records.c', 'sa_service.c', 'send.c', 'sma.c',
    'sma_port.c', 'subnet.c', 'topology.c',
    dependencies: [wire, verbs_headers],
  ),
  dependencies: [wire, verbs_headers],
)
