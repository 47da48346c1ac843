#!/usr/bin/env bash
# The recipes that need no installation of their own, as docs/recipes.md has them.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

PATH=$(dirname "$VERBENA"):$PATH
examples=$(dirname "$VERBENA")/examples

find_actionlint() {
	PATH=$PATH:${ACTIONLINT_PREFIX:?}/bin
	command -v actionlint || micromamba create --quiet --yes --prefix "$ACTIONLINT_PREFIX" \
		--override-channels --channel conda-forge actionlint ||
		skip "no actionlint, and no micromamba that can install it"
}

# actionlint reads an action's inputs for a workflow that uses it, but steps only in a workflow.
actionlint_accepts_the_action_and_its_workflow() {
	find_actionlint
	git init --quiet
	mkdir -p .github/workflows verbena
	cp "$top/action.yml" verbena
	recipe "GitHub Actions" >.github/workflows/recipe.yml
	yaml_to_json <verbena/action.yml | jq '{
		on: {workflow_call: {inputs: .inputs | map_values(. + {type: "string"})}},
		jobs: {action: {"runs-on": "ubuntu-24.04", steps: .runs.steps}}}' \
		>.github/workflows/steps.yml
	expect 0 actionlint
	sed -i 's/profile:/profiles:/' .github/workflows/recipe.yml
	expect 1 actionlint
	contains "$out" 'input "profiles" is not defined'
}

ctest_passes_a_good_program_and_fails_a_faulty_one() {
	cat >CMakeLists.txt <<-END
		cmake_minimum_required(VERSION 3.18)
		project(sample NONE)
		add_executable(program IMPORTED)
		set_target_properties(program PROPERTIES IMPORTED_LOCATION $(command -v ibv_devinfo))
		$(recipe CTest)
		add_rdma_test(faulty/1 sh -c "'$examples/bugs/stale_key' || true")
	END
	expect 0 cmake -B build
	expect 8 ctest --test-dir build -j 2 --output-on-failure
	matches "$out" "transfer \.* +Passed"
	matches "$out" "faulty/1 \.*\*+Failed.*mr-stale-lkey"
}

mpirun_gives_each_rank_a_host() {
	export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
	export OMPI_MCA_oob_tcp_if_include=lo TMPDIR=$PWD
	ln -s "${MPI_PROGRAM:?}" program
	start_agent
	expect 0 sh -c "$(recipe mpirun)"
	contains "$out" "4 ranks passed"
	equals "$(status '[.hosts[] | select(.counters | .bytes_sent + .direct_bytes > 256 * 1024) |
		.name] | sort | join(" ")')" "node0 node1 node2 node3"
}

gdb_stops_in_a_verb_and_goes_on() {
	ln -s "$(command -v ibv_devinfo)" program
	printf '%s\n' "set breakpoint pending on" "break ibv_open_device" run continue >commands
	HOME=$PWD DEBUGINFOD_URLS='' expect 0 sh -c "$(recipe gdb) <commands"
	matches "$out" "Breakpoint 1[.0-9]*, .*ibv_open_device.*hca_id:.verbena0.*exited normally"
}

check actionlint_accepts_the_action_and_its_workflow
check ctest_passes_a_good_program_and_fails_a_faulty_one
check mpirun_gives_each_rank_a_host
check gdb_stops_in_a_verb_and_goes_on
finish
