name: Set up Verbena
description: Installs Verbena, an RDMA adapter in software, and puts the verbena command on the PATH.

inputs:
  prefix:
    description: Where to install it. The default is in the runner's temporary directory.
    default: ''
  profile:
    description: The adapter that later steps get, as a name from `verbena profiles` or a file.
    default: ''
  check:
    description: Whether later steps run the checker. One of off, on, pedantic and races.
    default: ''

# An input reaches a script only through its environment, where it stays text.
runs:
  using: composite
  steps:
    - name: Build and install
      shell: bash
      env:
        PREFIX: ${{ inputs.prefix || format('{0}/verbena', runner.temp) }}
        VERBENA_PROFILE: ${{ inputs.profile }}
        VERBENA_CHECK: ${{ inputs.check }}
      run: |
        # The runner reads its files by line.
        if [[ $PREFIX$VERBENA_PROFILE$VERBENA_CHECK == *[$'\r\n']* ]]; then
          echo "::error::An input of this action has a line break."
          exit 1
        fi
        PREFIX=$(realpath --canonicalize-missing -- "${PREFIX/#\~\//$HOME/}")
        [[ ! -f $VERBENA_PROFILE ]] || VERBENA_PROFILE=$(realpath -- "$VERBENA_PROFILE")
        make -C "$GITHUB_ACTION_PATH" install
        "$PREFIX/bin/verbena" env >/dev/null # Refuses a bad profile or check.

        echo "$PREFIX/bin" >>"$GITHUB_PATH"
        {
          echo "PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
          [[ -z $VERBENA_PROFILE ]] || echo "VERBENA_PROFILE=$VERBENA_PROFILE"
          [[ -z $VERBENA_CHECK ]] || echo "VERBENA_CHECK=$VERBENA_CHECK"
        } >>"$GITHUB_ENV"

    - name: Check the runner
      shell: bash
      run: verbena doctor
