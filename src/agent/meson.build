agent = declare_dependency(
  link_with: static_library('agent',
    'agent.c', 'capture.c', 'cm_endpoint.c', 'cm_fault.c', 'cm_group.c', 'cm_inject.c',
    'cm_listener.c', 'cm_ports.c', 'cm_route.c', 'cm_service.c', 'cm_session.c', 'connection.c',
    'counters.c', 'domain.c', 'fault.c', 'fifo.c', 'home.c', 'host.c', 'interface.c', 'loop.c',
    'member.c', 'offer.c', 'port.c', 'roce.c', 'status.c', 'subnet_service.c', 'sysfs.c', 'umad.c',
    dependencies: [link, cm, mgmt],
  ),
  dependencies: [link, cm, mgmt],
)
