# The command finds these in the directory of this name beside it.
foreach name : ['connectx3', 'connectx6', 'e810', 'mthca']
  configure_file(input: name + '.ini', output: name + '.ini', copy: true,
    install_dir: product_directory / 'profiles',
  )
endforeach
