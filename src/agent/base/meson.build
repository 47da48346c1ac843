agent_sources += files('call.c', 'fifo.c', 'loop.c', 'run_dir.c')
