# What the tests of installation and of the recipes share.
# shellcheck shell=bash
TIME_LIMIT_S=${TIME_LIMIT_S:-600}
# shellcheck source=../lib/tap.sh
source "$(dirname "$0")/../lib/tap.sh"

top=$(realpath "$(dirname "$0")/../..")
origin=$VERBENA_DIR/.origin
# What `make test` was given is not for the make under test.
unset MAKEFLAGS MAKELEVEL MFLAGS BUILD MESON_OPTIONS PREFIX DESTDIR

# code_block PAGE HEADING: the first block of code after that heading.
code_block() {
	awk -v heading="$2" '
		/^```/ { if (inside && found) exit; inside = !inside; next }
		!inside && sub(/^#+ /, "") && $0 == heading { found = 1 }
		inside && found' "$top/$1" | grep '' || fail "$1 has no code under '$2'"
}

recipe() {
	code_block docs/recipes.md "$1"
}

yaml_to_json() {
	/usr/bin/python3 -c 'import json, sys, yaml; json.dump(yaml.safe_load(sys.stdin), sys.stdout)'
}

# Commits the sources as they are now to $origin, for a fresh clone.
publish_sources() {
	export GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=$origin/redirect
	git init --quiet --bare --initial-branch=main "$origin"
	git config --global safe.directory '*'
	git -C "$top" --git-dir="$origin" --work-tree=. add --all
	git -C "$top" --git-dir="$origin" --work-tree=. -c user.name=test \
		-c user.email=test@example.org commit --quiet --message=Sources
}
