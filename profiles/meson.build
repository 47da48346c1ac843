# The command finds these in the directory of this name beside it.
foreach name : ['connectx3', 'connectx6', 'connectx7', 'e810', 'mthca']
  fs.copyfile(name + '.ini', install: true, install_dir: product_directory / 'profiles')
endforeach
