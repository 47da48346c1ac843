# Each entry is a script, NAME.sh, and its time limit. Both ends spin, so they run alone.
client_tests = {
  'ibverbs-utils': 300,
  'perftest': 600,
  'rdmacm-utils': 600,
}

foreach name, seconds : client_tests
  test(name, with_fabric, args: files(name + '.sh'), env: fabric_env,
    suite: 'clients', protocol: 'tap', timeout: seconds, is_parallel: false)
endforeach

# Large programs, for `make test-clients`.
foreach name : ['ceph', 'qemu']
  test(name, with_fabric, args: files(name + '.sh'), env: fabric_env,
    suite: 'slow', protocol: 'tap', timeout: 600, is_parallel: false)
endforeach
