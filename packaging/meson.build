# What is installed beside the products. No file knows the prefix, so the tree can be moved.
up = []
foreach level : get_option('bindir').split('/')
  up += '..'
endforeach
install_symlink('verbena',
  pointing_to: '/'.join(up) / product_directory / 'verbena',
  install_dir: get_option('bindir'),
)

if meson.can_run_host_binaries()
  custom_target('man-pages',
    output: 'man1',
    command: [verbena, '--man-pages', '@OUTPUT@'],
    install: true,
    install_dir: get_option('mandir'),
  )
endif

install_data('completion.bash',
  rename: 'verbena',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)

manual = get_option('datadir') / 'doc/verbena'
install_data('../LICENSE', '../README.md', install_dir: manual)
install_subdir('../docs', install_dir: manual)
install_subdir('../examples', install_dir: manual, exclude_files: 'bugs/meson.build')
