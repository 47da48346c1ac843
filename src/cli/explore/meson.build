cli_sources += files('explore.c', 'failure.c', 'plan.c', 'trial.c')
