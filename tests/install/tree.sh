#!/usr/bin/env bash
# `make install` from a fresh clone, as an ordinary user. The cases share that clone, and build on
# one another: the first builds it, and a later one takes it away.
# shellcheck disable=SC2016 # The dollars in single quotes are for the user's shell.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

home=$VERBENA_DIR/.home
clone=$home/verbena
user=(env -i HOME="$home" PATH=/usr/bin:/bin VERBENA_DIR="$home/fabrics" VERBENA_INSTALL_PACKAGES=0)
# package.sh builds with gcc.
user+=(CC=clang)

prepare_user() {
	publish_sources
	user+=(GIT_CONFIG_GLOBAL="$GIT_CONFIG_GLOBAL")
	mkdir "$home"
	if ((EUID == 0)) && setpriv --reuid=65534 --regid=65534 --clear-groups true; then
		user=(setpriv --reuid=65534 --regid=65534 --clear-groups "${user[@]}")
		chmod a+x "$VERBENA_DIR"
		chmod -R a+rX "$origin"
		chown 65534:65534 "$home"
	fi
}

# as_user STATUS SCRIPT [ARGUMENT...]: in the user's home, like `expect`.
as_user() {
	expect "$1" "${user[@]}" bash -c "set -e; cd; $2" - "${@:3}"
}

# The .pc files of the packages that `make` asks for, and of those that they require.
hide_test_libraries() {
	local name

	mkdir "$home/pkgconfig"
	for name in inih jansson libdw libelf libibumad libibverbs liblzma libmnl \
		libnl-3.0 libnl-route-3.0 libzstd zlib; do
		! pkg-config --exists "$name" || ln -s "$(pkg-config --path "$name")" "$home/pkgconfig"
	done
	user+=(PKG_CONFIG_LIBDIR="$home/pkgconfig")
}

the_readme_installs_and_runs_the_demo() {
	hide_test_libraries
	as_user 0 'git clone --quiet "$1" verbena' "$origin"
	as_user 0 "cd verbena; $(code_block README.md Verbena)"
	demo_has_passed "$out"
	[[ $out$err != *WARNING* && $out$err != *warning:* ]] || fail "$out$err"
	equals "$(git -C "$clone" status --porcelain)" ""
}

# Whatever `make` puts where the command looks for its parts.
installs_every_product() {
	(cd "$(dirname "$VERBENA")" && meson introspect --targets |
		jq -r --arg build "$PWD/" '.[] | select(.type != "static library").filename[] |
			ltrimstr($build) | select(test("^(bench|examples|packaging|tests)/") | not)') >built
	at_least "$(wc -l <built)" 14
	(cd "$top" && find profiles -name '*.ini' && find compat/include -name '*.h') >>built
	while read -r product; do
		[[ -f $home/.local/lib/verbena/$product ]] ||
			fail "$product is built but not installed; give it 'kwargs: product'"
	done <built
	for name in $(subcommands); do
		as_user 0 'PATH=~/.local/bin:$PATH man --where verbena "$1"' "$name"
		equals "$out" "$home/.local/share/man/man1/verbena-$name.1"
	done
	cmp "$top/packaging/completion.bash" "$home/.local/share/bash-completion/completions/verbena"
}

stages_in_destdir_and_uninstalls_only_its_own() {
	as_user 0 'umask 077; make -C verbena install DESTDIR="$HOME/st age" PREFIX=/opt/v'
	equals "$(find "$home/st age" ! -perm -o=r)" ""
	as_user 0 'cd "st age/opt/v"; bin/verbena --version; touch bin/mine lib/verbena/profiles/my.ini'
	as_user 0 'make -C verbena uninstall DESTDIR="$HOME/st age" PREFIX=/opt/v'
	equals "$(find "$home/st age/opt/v" ! -type d -printf '%P\n' | sort | xargs)" \
		"bin/mine lib/verbena/profiles/my.ini"
}

replaces_an_earlier_version_while_that_runs() {
	"${user[@]}" "$home/.local/bin/verbena" agent --fabric old >ready &
	await grep -q ready ready
	as_user 0 'cd .local; touch lib/verbena/old; echo lib/verbena/old >>lib/verbena/installed-files'
	as_user 0 'make -C verbena install "PREFIX=~/.local/"; .local/bin/verbena down --fabric old'
	[[ ! -e $home/.local/lib/verbena/old ]]
}

# refuses REASON MAKE_ARGUMENT...
refuses() {
	as_user 2 'make -C verbena "$@"' "${@:2}"
	contains "$err" "$1"
}

refuses_a_prefix_that_cannot_work() {
	refuses "PREFIX is empty" install PREFIX=
	refuses "cannot preload from $home/a:b" install PREFIX="$home/a:b"
	refuses "not installed in $home/none" uninstall PREFIX="$home/none"
	as_user 0 'mkdir -m 555 closed'
	refuses "Use sudo, or a place of your own" install PREFIX="$home/closed/v"
}

# run_steps STATUS STEPS_JSON: as GitHub's runner would, in the directory ~/work.
run_steps() {
	jq -r '.[] | select(.run) | [(.env // {} | to_entries[] | "\(.key)=\(.value)"),
		"bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", .run] | "step " + @sh' \
		<<<"$2" >"$home/steps"
	as_user "$1" '
		export GITHUB_ACTION_PATH=~/verbena GITHUB_PATH=~/work/.path GITHUB_ENV=~/work/.env
		step() {
			env "$@"
			PATH=$(<"$GITHUB_PATH"):$PATH
			while IFS= read -r line; do export "$line"; done <"$GITHUB_ENV"
		}
		cd work; : >"$GITHUB_PATH"; : >"$GITHUB_ENV"
		source ~/steps'
}

# action_steps INPUTS_JSON: with the expressions in their environment worked out.
action_steps() {
	yaml_to_json <"$top/action.yml" | jq --argjson with "$1" --arg temp "$home/temp" '
		((.inputs | map_values(.default)) + $with) as $inputs | .runs.steps |
		(.[].env // empty)[] |= (
			capture("inputs\\.(?<name>\\w+)( \\|\\| format\\(.\\{0}(?<rest>.*)., runner.temp)?") |
			if $inputs[.name] == "" and .rest then $temp + .rest else $inputs[.name] end)'
}

the_workflow_of_the_recipes_runs() {
	local steps

	steps=$(recipe "GitHub Actions" | yaml_to_json | jq .jobs.test.steps)
	as_user 0 'mkdir work; echo "test: ; ibv_devices; pkg-config --libs libibcm" >work/Makefile'
	run_steps 0 "$(action_steps "$(jq '.[] | select(.uses == "./verbena").with' <<<"$steps")" |
		jq --argjson steps "$steps" '. + $steps')"
	matches "$out" "ok +transfer.*mlx5_0.*-L$home/temp/verbena/.* -libcm"
}

the_inputs_of_the_action_stay_text() {
	local name='a "$(touch hit)" `touch hit` $(shell touch hit) '\'

	as_user 0 '.local/bin/verbena profiles e810 >"work/$1.ini"' "$name"
	run_steps 0 "$(action_steps "$(jq -n --arg name "$name" \
		'{prefix: $name, profile: "\($name).ini", check: "pedantic"}')")"
	equals "$(<"$home/work/.path")" "$home/work/$name/bin"
	contains "$(<"$home/work/.env")" "VERBENA_PROFILE=$home/work/$name.ini"$'\nVERBENA_CHECK=pedantic'
	equals "$(find "$home" -name hit)" ""
	run_steps 1 "$(action_steps '{"check": "on\nLD_PRELOAD=x"}')"
	contains "$out" "has a line break"
	run_steps 2 "$(action_steps '{"profile": "connectx99"}')"
	contains "$err" connectx99
}

# works_at PREFIX: after a move there, and through a chain of links.
works_at() {
	as_user 0 '
		rm -rf verbena links; mv .local "$1"; trap "mv ${1@Q} ~/.local" EXIT
		mkdir links; ln -s "../$1/bin/verbena" links/verbena; PATH=~/links:$PATH
		verbena doctor
		verbena run --profile mthca -- ibv_devices
		verbena explain mr-stale-lkey
		verbena cmpost & verbena wait --listen 4096; verbena cmpost -c -a 127.0.0.1; wait $!

		export PKG_CONFIG_PATH=~/$1/lib/pkgconfig
		eval "cc -o hello ${1@Q}/share/doc/verbena/examples/hello-cm.c" \
			"$(pkg-config --cflags --libs libibcm libibat)"
		verbena run ./hello & verbena wait --listen 1234; verbena run ./hello 127.0.0.1; wait $!
		verbena down' "$1"
	matches "$out" "$home/$1/lib/verbena.*ok +transfer.*mthca0.*mr-stale-lkey"
}

explains_a_move_to_where_it_cannot_work() {
	as_user 125 'mv .local a:b; a:b/bin/verbena run true'
	contains "$err" "move Verbena to a path without them"
}

prepare_user
check the_readme_installs_and_runs_the_demo
if [[ ! -x $home/.local/bin/verbena ]]; then
	finish
	exit
fi
check installs_every_product
check stages_in_destdir_and_uninstalls_only_its_own
check replaces_an_earlier_version_while_that_runs
check refuses_a_prefix_that_cannot_work
check the_workflow_of_the_recipes_runs
check the_inputs_of_the_action_stay_text
check works_at moved
check works_at "with some spaces"
check explains_a_move_to_where_it_cannot_work
finish
