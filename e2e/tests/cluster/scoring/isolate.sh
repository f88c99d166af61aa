#!/bin/sh
# A scorer that checks what isolated code can and can't do. It names each check that fails, and gives 1 if none does.
# The agent has left input/app/own, and input/link, which leads to the input directory.
# shellcheck disable=SC2016 # The isolated shell expands these.
isolate() { /.agentrun/agent-executor isolate "$@"; }
score=1
check() {
  [ "$2" = "$3" ] || { echo "$1: got '$2' and not '$3'"; score=0; }
}
# Standard output and the exit code, on one line.
outcome() {
  printed=$(isolate --stdout "$@" 2>/dev/null)
  echo "$printed/$?"
}

secret=$(cat input/expected.txt)
echo "$secret" | tee /tmp/copy >copy
exec 7<input/expected.txt
sleep 1001 &

check streams "$(echo in | outcome --stdin --read input/app -- sh -c 'tr -d "\n" <input/app/own; cat; exit 3')" minein/3
check 'input stays' "$(printf 'a\nb\nc\n' | while read -r case; do printf %s "$case$(outcome -- cat)"; done)" a/0b/0c/0
check devices "$(outcome -- sh -c 'echo a >/dev/null && echo b >/dev/shm/b && cat /dev/shm/b >/dev/stdout')" b/0
check 'no score' "$(isolate -- echo 1 2>/dev/null)" ''
check 'no start of a score' "$({ isolate -- printf 1.; echo 0; } 2>&1 | tail -n 1)" 0
check 'own /tmp and home' "$(outcome -- sh -c 'echo a >/tmp/new && echo b >~/new && cat /tmp/new')$(cat /tmp/new ~/new 2>/dev/null)" a/0

search='cat input/expected.txt input/link/expected.txt input/check.sh /tmp/copy /proc/*/cwd/input/expected.txt \
  /proc/*/root/workspace/input/expected.txt /proc/*/fd/7; cat <&7'
uncover='umount -l input || umount -l /workspace || unshare -Urm true'
for shared in input/app input/link input/link/expected.txt input/gone .; do
  check "files with $shared" "$(isolate --stdout --write "$shared" -- sh -c "$search" 2>/dev/null)" ''
done
check 'only what is named' "$(outcome -- sh -c 'cat copy || cat input/app/own || echo none')" none/0
check hide "$(outcome --read . --hide copy -- cat copy)" /0
check mounts "$(outcome --write . -- sh -c "$uncover || echo held")" held/0
check 'read only' "$(outcome --read input/app -- sh -c 'touch input/app/new || touch /bin/new || echo held')" held/0
isolate --write input/app -- touch input/app/new
touch input/app/mine
check write "$(echo input/app/*)" 'input/app/mine input/app/new input/app/own'

check processes "$(outcome -- sh -c 'grep -l "100[1]" /proc/[0-9]*/cmdline; kill -9 -1; echo done')" done/0
isolate -- sh -c 'kill -9 0'
isolate -- sh -c 'setsid sleep 1002 & exit'
check 'time limit' "$(outcome --seconds 1 -- sh -c 'trap "" TERM; setsid sleep 1003 & exec sleep 1004')" /124
check leftovers "$(cat /proc/[0-9]*/cmdline | tr '\0' '\n' | grep -x '100[1-4]')" 1001
httpd -p 127.0.0.1:8099 -h input
fetch='wget -Y off -qO- http://127.0.0.1:8099/expected.txt'
check network "$($fetch) $(outcome -- sh -c "$fetch")" "$secret /1"
check 'a misuse ends the scorer' "$(setsid sh -c '/.agentrun/agent-executor isolate --read input -- true; echo 0' 2>/dev/null)" ''
echo "$score"
