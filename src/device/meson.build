device = declare_dependency(
  link_with: static_library('device',
    'ah.c', 'attention.c', 'barrier.c', 'channel.c', 'context.c', 'cq.c', 'cq_reader.c', 'dm.c',
    'engine.c', 'events.c', 'inherit.c', 'lane.c', 'last_thread.c', 'limit.c', 'lookout.c',
    'memory.c', 'mr.c', 'multicast.c', 'mw.c', 'news.c', 'numbers.c', 'pd.c', 'port.c', 'post.c',
    'inject.c', 'inject_exact.c', 'inject_lazy.c', 'inject_wire.c', 'progress.c', 'qp.c',
    'qp_builder.c', 'qp_hooks.c', 'qp_state.c', 'query.c', 'roce.c', 'route.c', 'split.c',
    'srq.c', 'tap.c', 'thread.c', 'traffic.c', 'xrc.c', 'xrcd.c',
    'ledger.c',
    dependencies: link,
  ),
  dependencies: link,
)
