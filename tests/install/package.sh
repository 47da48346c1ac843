#!/usr/bin/env bash
# `make deb`, by way of the recipes' Dockerfile. Each of its stages is an overlay on this machine's
# root, with no network and no package sources, so apt finds what it wants already installed.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

stages=$VERBENA_DIR/.stages

if [[ ! ${IN_OWN_MOUNTS-} ]]; then
	((EUID == 0)) || skip_script "only root can install a package"
	unshare --mount --net true 2>/dev/null || skip_script "no mount namespaces"
	IN_OWN_MOUNTS=1 exec unshare --mount --net "$0" "$@"
fi

# new_stage NAME
new_stage() {
	local root=$stages/$1

	mkdir -p "$root" "$root.upper" "$root.work"
	mount -t overlay none -o "lowerdir=/,upperdir=$root.upper,workdir=$root.work" "$root" || return
	mount -t proc none "$root/proc"
	mount --rbind /dev "$root/dev"
	mount -t tmpfs none "$root/tmp"
	mount -t tmpfs none "$root/etc/apt"
	mount -t tmpfs none "$root/var/lib/apt/lists"
}

# in_stage NAME SCRIPT. Every other test runs what gcc's optimiser makes, so this one saves its time.
in_stage() {
	expect 0 env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/tmp CFLAGS=-O0 \
		chroot "$stages/$1" sh -c "$2"
}

the_dockerfile_builds_an_image_that_runs_the_demo() {
	local instruction rest stage from files target

	# shellcheck disable=SC2162 # A backslash continues the line.
	while read instruction rest; do
		case $instruction in
		FROM)
			[[ $rest == *" AS "* ]] && stage=${rest##* } || stage=image
			new_stage "$stage"
			;;
		RUN) in_stage "$stage" "$rest" ;;
		COPY)
			if [[ $rest == ". "* ]]; then
				git clone --quiet "$origin" "$stages/$stage${rest#. }"
				continue
			fi
			read -r from files target <<<"$rest"
			# shellcheck disable=SC2086 # It is a pattern.
			cp "$stages/${from#--from=}"$files "$stages/$stage$target"
			;;
		CMD) in_stage "$stage" "$(jq -r @sh <<<"$rest")" ;;
		*) equals "$instruction" "" ;;
		esac
	done < <(recipe Dockerfile)
	demo_has_passed "$out"
}

the_package_names_what_it_needs() {
	# shellcheck disable=SC2016 # The dollars are for dpkg-query.
	in_stage image 'dpkg-query --show --showformat="\${Version} \${Depends}" verbena'
	matches "verbena $out" "^$("$VERBENA" --version) libc6 \(>= .*libdw1.*libibverbs1"
}

tools_find_its_files_by_themselves() {
	in_stage image 'dpkg --verify verbena; man --where verbena-run; pkg-config --libs libibcm'
	matches "$out" "^/usr/share/man/man1/verbena-run.1.gz.-L/usr/lib/verbena/compat -libcm"
	in_stage image 'bash -c ". /usr/share/bash-completion/bash_completion
		__load_completion verbena && complete -p verbena"'
}

lintian_has_no_complaint() {
	expect 0 lintian --fail-on error,warning "$stages"/image/tmp/verbena_*.deb
}

purging_leaves_nothing() {
	in_stage image 'dpkg --purge verbena'
	equals "$(find "$stages/image.upper/usr" -iname '*verbena*')" ""
}

publish_sources
mkdir "$stages"
mount -t tmpfs none "$stages"
new_stage trial 2>/dev/null || skip_script "no overlay file system"
check the_dockerfile_builds_an_image_that_runs_the_demo
check the_package_names_what_it_needs
check tools_find_its_files_by_themselves
check lintian_has_no_complaint
check purging_leaves_nothing
finish
