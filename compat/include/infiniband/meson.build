foreach header : ['at.h', 'cm.h']
  configure_file(input: header, output: header, copy: true,
    install_dir: product_directory / 'compat/include/infiniband',
  )
endforeach
