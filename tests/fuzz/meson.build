fuzz_targets = {
  'ipoib': ipoib,
  'mad': [cm, mgmt, declare_dependency(sources: 'mad_subnet.c')],
  'packet': wire,
  'responder': transport,
}

# `make fuzz` builds with libFuzzer. Other builds only compile the targets, so lint sees them.
foreach name, layer : fuzz_targets
  if get_option('c_args').contains('-fsanitize=fuzzer-no-link')
    executable(name, name + '.c', include_directories: '..', dependencies: layer,
      link_args: '-fsanitize=fuzzer')
  else
    static_library('fuzz_' + name, name + '.c', include_directories: '..', dependencies: layer)
  endif
endforeach
