#!/usr/bin/env bash
# This script does the work of plan.yml. It needs quorate, curl and jq.
#
#   review.sh plan      writes $COMMENT_FILE and the job's summary; fails unless the plan can be applied whole
#   review.sh comment   posts that file on the pull request, or updates the earlier comment
#
# Nothing that a pull request wrote is printed to the log, where a line can be a command to the runner.
set -euo pipefail

: "${CLUSTER_DIR:?is the folder of the configuration}" "${COMMENT_FILE:?is where the comment is kept}"
marker="<!-- quorate plan: $CLUSTER_DIR -->"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# failure prints a heading, and a file as an indented block, which no text can end.
failure() {
	printf '### %s\n\n' "$1"
	head -c 10000 "$2" | tr -d '\000-\010\013-\037' | sed 's/^/    /'
	if [ "$(wc -c <"$2")" -gt 10000 ]; then
		printf '\n\nThe rest is not shown. Run the command yourself to see all.\n'
	fi
}

# review prints the comment's text, and returns the exit code of quorate plan.
review() {
	local code=0
	if ! quorate validate -- "$CLUSTER_DIR" >"$scratch/errors" 2>&1; then
		failure "The files are not valid" "$scratch/errors"
		return 1
	fi
	if [ -z "${QUORATE_OBSERVED:-}" ]; then
		printf '### There is no plan\n\nThe files are valid, but the secret QUORATE_OBSERVED is not set. Pull requests from forks get no secrets.\n'
		return 1
	fi
	quorate plan --observed "$QUORATE_OBSERVED" --detailed-exitcode -o markdown -- "$CLUSTER_DIR" >"$scratch/plan" 2>"$scratch/errors" || code=$?
	# Go exits 2 when it crashes, and then there is no plan.
	if [[ $code == [023] && -s $scratch/plan ]]; then
		cat "$scratch/plan"
		return "$code"
	fi
	failure "There is no plan" "$scratch/errors"
	return 1
}

plan() {
	local code=0
	# The pull request's checkout may have put a link at this path.
	rm -f -- "$COMMENT_FILE"
	{
		printf '%s\n\n' "$marker"
		review || code=$?
		printf '\n\nCommit %s.\n' "${GITHUB_SHA:-unknown}"
	} >"$COMMENT_FILE"
	cat -- "$COMMENT_FILE" >>"${GITHUB_STEP_SUMMARY:-/dev/null}"
	case $code in
	0) echo "The plan has no steps." ;;
	2) echo "The plan has steps. See the job's summary." ;;
	3)
		echo "::error::Something is blocked or held. See the job's summary."
		return 3
		;;
	*)
		echo "::error::No plan could be made. See the job's summary."
		return 1
		;;
	esac
}

# api keeps the token off the command line, which other processes can read.
api() {
	local path=$1
	shift
	printf 'Authorization: Bearer %s\n' "$GITHUB_TOKEN" |
		curl --silent --show-error --fail --max-time 60 --header @- --header 'Accept: application/vnd.github+json' \
			"$@" "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/issues/$path"
}

# earlier prints the ID of this workflow's comment, if there is one. Anyone can write the marker, so the author counts too.
earlier() {
	local page id
	for ((page = 1; ; page++)); do
		api "$PULL_REQUEST/comments?per_page=100&page=$page" >"$scratch/comments"
		id=$(jq --arg marker "$marker" \
			'first(.[] | select(.user.login == "github-actions[bot]" and (.body | startswith($marker))) | .id)' "$scratch/comments")
		if [ -n "$id" ] || [ "$(jq length "$scratch/comments")" -lt 100 ]; then
			printf '%s' "$id"
			return
		fi
	done
}

comment() {
	: "${GITHUB_TOKEN:?}" "${GITHUB_API_URL:?}" "${GITHUB_REPOSITORY:?}" "${PULL_REQUEST:?}"
	local method=POST path=$PULL_REQUEST/comments
	jq --raw-input --slurp '{body: .}' <"$COMMENT_FILE" >"$scratch/body"
	earlier >"$scratch/id"
	if [ -s "$scratch/id" ]; then
		method=PATCH path=comments/$(<"$scratch/id")
	fi
	api "$path" --request "$method" --header 'Content-Type: application/json' --data-binary "@$scratch/body" --output /dev/null
}

case ${1:-} in
plan) plan ;;
comment) comment ;;
*)
	echo "usage: review.sh plan|comment" >&2
	exit 1
	;;
esac
