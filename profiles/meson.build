# The command finds these in the directory of this name beside it. The checker, which compares calls
# with them, has them built in as C strings, in the packed form of src/control/settings/profile.h.
packed_profiles = []
profile_pairs = {}

# A base comes before the profiles that name it.
foreach name : ['connectx3', 'connectx6', 'connectx7', 'e810', 'mthca']
  fs.copyfile(name + '.ini', install: true, install_dir: product_directory / 'profiles')
  pairs = []
  foreach line : fs.read(name + '.ini').split('\n')
    words = line.split(' = ')
    if words[0] == 'base'
      pairs += profile_pairs[words[1]]
    elif words.length() == 2 and not line.startswith(';') and words[0] not in ['version', 'description']
      pairs += '='.join(words)
    endif
  endforeach
  profile_pairs += {name: pairs}
  packed_profiles += '"v1,name=@0@,@1@"'.format(name, ','.join(pairs))
endforeach

# The same card as another, and so of no use to the checker.
fs.copyfile('connectx6-roce.ini', install: true, install_dir: product_directory / 'profiles')
