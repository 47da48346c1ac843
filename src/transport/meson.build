transport = declare_dependency(
  link_with: static_library('transport',
    'completer.c', 'datagram.c', 'fast_path.c', 'keys.c', 'pacer.c', 'queues.c',
    'recv_completion.c', 'replies.c', 'requester.c', 'responder.c', 'send_completion.c',
    'transport.c',
    dependencies: [wire, verbs_headers],
  ),
  dependencies: [wire, verbs_headers],
)
