foreach header : ['at.h', 'cm.h']
  configure_file(input: header, output: header, copy: true)
endforeach
