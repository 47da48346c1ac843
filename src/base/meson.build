base = declare_dependency(
  link_with: static_library('base',
    'append.c', 'attachment.c', 'deadlines.c', 'guest_thread.c', 'hashmap.c', 'idtable.c',
    'interval_tree.c', 'lock.c', 'log.c', 'maps.c', 'memory_tool.c', 'notifier.c', 'number.c',
    'pool.c', 'restartable.c', 'rule.c', 'shm.c', 'sys.c', 'try_copy.c', 'try_copy_frame.S',
    include_directories: src_include,
  ),
  include_directories: src_include,
  dependencies: threads,
)
