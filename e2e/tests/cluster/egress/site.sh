# shellcheck shell=bash
# Builds a git repository, a wheel and a Debian package, prints a new CA, and serves them with the program in $1.
set -euo pipefail
export HOME=/tmp
mkdir -p /tmp/site/{apt,simple/greet} /tmp/{source,wheel/greet-1.dist-info,deb/DEBIAN,deb/usr/bin}
echo hello >/tmp/site/hello

cd /tmp/source
git init --quiet --initial-branch main
echo cloned >README
git add README
git -c user.name=test -c user.email=test@example.test commit --quiet --message first
git clone --quiet --bare . /tmp/site/repo.git
git -C /tmp/site/repo.git update-server-info

cd /tmp/wheel
echo 'def main(): print("from the wheel")' >greet.py
printf 'Metadata-Version: 2.1\nName: greet\nVersion: 1\n' >greet-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >greet-1.dist-info/WHEEL
printf '[console_scripts]\ngreet = greet:main\n' >greet-1.dist-info/entry_points.txt
touch greet-1.dist-info/RECORD
python3 -m zipfile --create /tmp/site/simple/greet/greet-1-py3-none-any.whl ./*

cd /tmp/site/apt
printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: test\n' >/tmp/deb/DEBIAN/control
printf '#!/bin/sh\necho from the package\n' >/tmp/deb/usr/bin/greet
chmod +x /tmp/deb/usr/bin/greet
dpkg-deb --root-owner-group --build /tmp/deb greet.deb >/dev/null
{
  cat /tmp/deb/DEBIAN/control
  printf 'Filename: ./greet.deb\nSize: %s\nSHA256: %s\n' "$(wc -c <greet.deb)" "$(sha256sum greet.deb | cut -c-64)"
} >Packages

cd /tmp
key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes)
{
  openssl req -x509 "${key[@]}" -subj /CN=ca -keyout ca.key -out site/ca.crt
  openssl req "${key[@]}" -subj /CN=site -keyout key -out request
  openssl x509 -req -in request -CA site/ca.crt -CAkey ca.key -set_serial 1 -out certificate \
    -extfile <(echo "subjectAltName=DNS:$SITE,DNS:*.example.test")
} 2>/dev/null
cat site/ca.crt
cd site
exec python3 -uc "$1"
