mgmt = declare_dependency(
  link_with: static_library('mgmt',
    'agents/pma.c', 'agents/sma.c', 'agents/sma_port.c', 'joiner.c', 'mad/client.c',
    'mad/reception.c', 'mad/rmpp.c', 'mad/send.c', 'mad/transaction.c', 'manager.c', 'sa/group.c',
    'sa/path.c', 'sa/records.c', 'sa/response.c', 'sa/sa.c', 'sa/selector.c', 'sa/service.c',
    'subnet.c', 'topology/cabling.c', 'topology/link.c', 'topology/node.c', 'topology/route.c',
    'topology/transmit.c',
    dependencies: [wire, verbs_headers],
  ),
  dependencies: [wire, verbs_headers],
)
