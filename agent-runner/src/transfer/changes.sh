# shellcheck shell=sh
# Adds one repository's changes to a patch: `PATCH REPOSITORY PREFIX [PATHSPEC…]`.
set -eu
patch=$1 repository=$2 prefix=$3
shift 3
command -v git >/dev/null || { echo 'the image has no git' >&2; exit 1; }
cd "$repository"
# With these set, git neither looks for a repository further up nor minds who owns this one.
export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD" GIT_CONFIG_GLOBAL=/dev/null
git rev-parse --git-dir >/dev/null
base=$(git rev-parse --verify --quiet 'refs/agentrun/base^{tree}') || { echo 'refs/agentrun/base is gone' >&2; exit 1; }

# A copy of the index, which knows of ignored files that were added by force. It isn't in /tmp, which may be full.
scratch=$GIT_DIR/agentrun-changes
rm -rf "$scratch"
mkdir "$scratch"
trap 'rm -rf "$scratch"' EXIT
export GIT_INDEX_FILE="$scratch/index"
cp -p "$GIT_DIR/index" "$GIT_INDEX_FILE" 2>/dev/null || git read-tree "$base"
# With 1 it only complains that an excluded path is also ignored.
git -c core.fsmonitor= -c core.splitIndex=false add --all -- . "$@" 2>"$scratch/errors" || [ $? = 1 ] ||
  { cat "$scratch/errors" >&2; exit 1; }
git diff-index --cached --binary --no-ext-diff --no-textconv --src-prefix="a/$prefix" --dst-prefix="b/$prefix" \
  "$base" -- . "$@" >"$scratch/patch"
cat "$scratch/patch" >>"$patch"
