executable('pingpong', 'pingpong.c', dependencies: base)
executable('threads', 'threads.c', dependencies: [base, libibverbs, threads])
executable('scale', 'scale.c', dependencies: [base, libibverbs, threads])
executable('allocation', 'allocation.c', dependencies: [base, libibverbs])
