foreach header : ['at.h', 'cm.h']
  fs.copyfile(header, install: true, install_dir: product_directory / 'compat/include/infiniband')
endforeach
