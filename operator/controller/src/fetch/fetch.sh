# shellcheck shell=bash
# Fetches one input into the output directory: `url ADDRESS FILE`, or `git ADDRESS REF`.
# A credential is either a token or USER:PASSWORD. It goes into no argument, and to no other host.
set -euo pipefail
kind=$1 address=$2 detail=$3
credential=
[[ ! -e $AGENTRUN_INPUT_DIR/credential ]] || credential=$(<"$AGENTRUN_INPUT_DIR/credential")
cd "$AGENTRUN_OUTPUT_DIR"

basic() { printf 'Authorization: Basic %s' "$(printf %s "$1" | base64 --wrap 0)"; }

if [[ $kind == url ]]; then
  case $credential in
    '') ;;
    *:*) basic "$credential" ;;
    *) printf 'Authorization: Bearer %s' "$credential" ;;
  esac >/tmp/headers
  exec curl --silent --show-error --fail --location --globoff --retry 3 --proto =http,https \
    --header @/tmp/headers --create-dirs --output "./$detail" --url "$address"
fi

export GIT_TERMINAL_PROMPT=0 GIT_ALLOW_PROTOCOL=http:https GIT_CONFIG_GLOBAL=/tmp/gitconfig
if [[ -n $credential ]]; then
  [[ $credential == *:* ]] || credential=x-access-token:$credential
  printf '[http]\n\textraHeader = %s\n\tfollowRedirects = false\n' "$(basic "$credential")" >/tmp/gitconfig
fi
git init --quiet --initial-branch main
git remote add origin "$address"
# Only the ref and its ancestors, so that an agent can't find a later fix in the history.
git fetch --quiet --no-tags -- "$address" "$detail"
git reset --quiet --hard FETCH_HEAD
# What changes.patch is measured from.
git update-ref refs/agentrun/base HEAD
git rev-parse HEAD
