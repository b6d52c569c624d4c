#!/bin/sh
# Runs "go test" with the given arguments. Prints a line for each package, all output of a
# package that fails, and at the end every test that was skipped, with its reason.
set -u

status=$(mktemp)
trap 'rm -f "$status"' EXIT

{
	"${GO:-go}" test -v "$@" 2>&1
	echo $? >"$status"
} | awk '
	/^=== (RUN|CONT|NAME)/ { test = $3; next }
	/^=== PAUSE|^ *--- PASS|^PASS$|^\? / { next }
	/^ *--- SKIP/ { skipped = skipped "  " $3 ": " said[$3] "\n"; next }
	/^ok / { print; held = ""; fflush(); next }
	/^FAIL\t/ { print held $0; held = ""; fflush(); next }
	/^ +[^ ]+\.go:[0-9]+: / { said[test] = $0; sub(/^ +[^ ]+ /, "", said[test]) }
	{ held = held $0 "\n" }
	END {
		printf "%s", held
		if (skipped != "") printf "Left out:\n%s", skipped
	}'
exit "$(cat "$status")"
