# shellcheck shell=sh
# Adds one repository's changes to a patch: `PATCH REPOSITORY PREFIX [PATHSPEC…]`.
# The files of submodules and of other repositories within it count as its own.
set -eu
patch=$1 repository=$2 prefix=$3
shift 3
# The python tool's copy of a program stays behind if the program is killed.
set -- "$@" ':(exclude,glob)**/.agentrun-program-*'
command -v git >/dev/null || { echo 'the image has no git' >&2; exit 1; }
cd "$repository"
# With these set, git neither looks for a repository further up nor minds who owns this one.
export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD" GIT_CONFIG_GLOBAL=/dev/null LC_ALL=C
git() { command git -c core.fsmonitor= -c core.splitIndex=false -c core.sparseCheckout=false -c core.quotePath=false "$@"; }
git rev-parse --git-dir >/dev/null
base=$(git rev-parse --verify --quiet 'refs/agentrun/base^{tree}') || { echo 'refs/agentrun/base is gone' >&2; exit 1; }

# It isn't in /tmp, which may be full.
scratch=$GIT_DIR/agentrun-changes
rm -rf "$scratch"
mkdir "$scratch"
trap 'rm -rf "$scratch"' EXIT
# Only the repository's own index knows of ignored files that were added by force.
git ls-files --stage --cached --ignored --exclude-standard | sed '/^160000 /d' >"$scratch/forced"
export GIT_INDEX_FILE="$scratch/index"
git read-tree "$base"

# In the base, each submodule gives way to the files of its commit, or to none if it was never checked out.
while git ls-files --stage | grep '^160000 ' >"$scratch/submodules"; do
  sed 's/^160000/0/' "$scratch/submodules" | git update-index --index-info
  while read -r _ commit _ path; do
    objects=$(git --git-dir "$path/.git" rev-parse --git-path objects 2>/dev/null) || continue
    export GIT_ALTERNATE_OBJECT_DIRECTORIES="$objects:${GIT_ALTERNATE_OBJECT_DIRECTORIES-}"
    if git cat-file -e "$commit" 2>/dev/null; then git read-tree --prefix="$path/" "$commit"; fi
  done <"$scratch/submodules"
done
base=$(git write-tree)
git update-index --index-info <"$scratch/forced"

# Git looks into a repository within this one only if the index has a file in that folder, and none in its place.
git diff-files -z --name-only --diff-filter=DT | git update-index -z --force-remove --stdin
empty=$(git hash-object -w --stdin </dev/null)
: >"$scratch/entered"
while git ls-files --others --exclude-standard -- . "$@" 2>/dev/null | grep '/"\{0,1\}$' >"$scratch/inner"; do
  ! cmp -s "$scratch/inner" "$scratch/entered" || break
  sed "s|^|100644 $empty	|; s|/\(\"\{0,1\}\)\$|/.agentrun-placeholder\1|" "$scratch/inner" | git update-index --index-info
  mv "$scratch/inner" "$scratch/entered"
done

# With 1 it has added all that it could. That an excluded path is also ignored is one of its complaints.
git add --all --ignore-errors -- . "$@" 2>"$scratch/errors" || [ $? = 1 ] || { cat "$scratch/errors" >&2; exit 1; }
git diff-index --cached --binary --no-ext-diff --no-textconv --src-prefix="a/$prefix" --dst-prefix="b/$prefix" \
  "$base" -- . "$@" >"$scratch/patch"
cat "$scratch/patch" >>"$patch"
! grep -e '^error: ' -e '^warning: could not open' -e '^warning: adding embedded' "$scratch/errors" >&2
