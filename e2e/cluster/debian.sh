# shellcheck shell=bash
# Debian's archive as a source of files, on any apt-based machine. Needs lib.sh.

DEBIAN_KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg

# Prints $DEBIAN_MIRROR, else the Debian mirror that apt uses here, else mmdebstrap's default.
debian_mirror() {
  local mirror=${DEBIAN_MIRROR:-}
  # shellcheck disable=SC2016 # apt expands these.
  [[ $mirror ]] || mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' |
    awk '!found && $1 ~ /\/debian\/?$/ && $2 ~ /^(bookworm|trixie|forky|sid|stable|testing)$/ { print $1; found = 1 }')
  [[ $mirror ]] || mirror=$(public_debian_mirror)
  [[ $mirror ]] || die "can't find a Debian mirror. Set DEBIAN_MIRROR to one."
  echo "$mirror"
}

# mmdebstrap has no option that prints its default.
public_debian_mirror() {
  sed -nE "\|[\"']http://[a-z.]+/debian[\"']| { s|.*(http://[a-z.]+/debian).*|\1|p; q }" "$(command -v mmdebstrap)"
}

# Installs what is needed to read Debian's archive.
need_debian_archive() {
  need_packages mmdebstrap:mmdebstrap
  [[ -e $DEBIAN_KEYRING ]] || locked apt _install_packages debian-archive-keyring
}

# private_apt ARG...: apt-get with its state in ./apt, so that signatures are checked and the
# system's own state is left alone.
private_apt() {
  local state=$PWD/apt options
  options=(
    -o "Dir::Etc::sourcelist=$state/sources.list" -o Dir::Etc::sourceparts=- -o "Dir::Etc::preferencesparts=$state/empty"
    -o "Dir::State::lists=$state/lists" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state/cache"
    -o "APT::Sandbox::User=$(id -un)" -o APT::Default-Release=bookworm -o Acquire::Languages=none
    -o Acquire::Retries=3 -qq
  )
  if [[ ! -d $state ]]; then
    local source
    source="[signed-by=$DEBIAN_KEYRING] $(debian_mirror)"
    mkdir -p "$state"/{lists/partial,cache/archives/partial,empty}
    touch "$state/status"
    printf '%s main\n' "deb $source "{bookworm,bookworm-backports,trixie} "deb-src $source bookworm-backports" \
      >"$state/sources.list"
    timeout 300 apt-get "${options[@]}" update --error-on=any
  fi
  timeout 600 apt-get "${options[@]}" "$@"
}

# unpack_debs DIR PACKAGE...: downloads packages and unpacks them into DIR, running none of their scripts.
unpack_debs() {
  local deb
  private_apt download "${@:2}"
  for deb in *.deb; do
    dpkg-deb --extract "$deb" "$1"
    rm "$deb"
  done
}
