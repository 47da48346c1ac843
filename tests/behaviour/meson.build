subdir('harness')

behaviour_transfer = executable('transfer', 'transfer.c', dependencies: harness)
