cmocka = dependency('cmocka', required: false, disabler: true)

# A test that needs a fabric runs as test(NAME, with_fabric, args: [PROGRAM], env: fabric_env).
with_fabric = find_program('with-fabric')
fabric_env = {'VERBENA': verbena.full_path()}

subdir('unit')
subdir('simulation')
subdir('fuzz')
subdir('behaviour')
subdir('connections')
subdir('survival')
subdir('scripts')
subdir('cli')
subdir('check')
subdir('preload')
subdir('clients')
subdir('capture')
subdir('roce')
subdir('middleware')
subdir('profiles')
subdir('faults')
subdir('install')
subdir('arm64')
