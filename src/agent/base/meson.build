agent_sources += files('call.c', 'loop.c', 'memory.c', 'records.c', 'run_dir.c')
