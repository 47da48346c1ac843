device = declare_dependency(
  link_with: static_library('device',
    'ah.c', 'attention.c', 'barrier.c', 'channel.c', 'context.c', 'cq.c', 'cq_reader.c', 'dm.c',
    'engine.c', 'events.c', 'inherit.c', 'inject.c', 'inject_exact.c', 'inject_lazy.c',
    'inject_wire.c', 'lane.c', 'last_thread.c', 'ledger.c', 'limit.c', 'lookout.c', 'memory.c',
    'mr.c', 'multicast.c', 'mw.c', 'news.c', 'numbers.c', 'pd.c', 'port.c', 'post.c', 'progress.c',
    'progress_timers.c', 'progress_turns.c', 'qp.c', 'qp_builder.c', 'qp_hooks.c', 'qp_state.c',
    'query.c', 'roce.c', 'route.c', 'route_direct.c', 'route_group.c', 'route_peer.c', 'split.c',
    'srq.c', 'tap.c', 'thread.c', 'traffic.c', 'xrc.c', 'xrcd.c',
    dependencies: link,
  ),
  dependencies: link,
)
