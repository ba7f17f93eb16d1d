#!/usr/bin/env bash
# Runs `sparring WORDS...` on two "hosts": network namespaces joined by a cable of their own, and
# to nothing else. They work in ./host0 and ./host1, so they share no run folder either. As on Debian,
# each finds its own name at 127.0.1.1.
#
#     scripts/two_hosts.sh train cnn-small fashion-mnist --eps 0.1 --steps 50 --out run
set -euo pipefail

if [ -z "${IN_FIRST_HOST:-}" ]; then
  IN_FIRST_HOST=1 exec unshare --map-root-user --net "$0" "$@"
fi

unshare --net sleep infinity &
second=$!
names=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -r "$names"' EXIT
until [ "$(readlink /proc/$second/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.1; done
ip link add name cable0 type veth peer name cable1 netns $second

host() { # its number, a process in its namespace, then the words
  local number=$1 inside=(nsenter --target "$2" --net)
  shift 2
  "${inside[@]}" ip address add "10.0.0.$((number + 1))/24" dev "cable$number"
  "${inside[@]}" ip link set "cable$number" up
  "${inside[@]}" ip link set lo up
  mkdir -p "host$number" && cd "host$number"
  printf '127.0.0.1 localhost\n127.0.1.1 host%d\n10.0.0.%d host%d\n' \
    "$number" $((2 - number)) $((1 - number)) >"$names/$number"
  exec "${inside[@]}" unshare --mount --uts sh -ec \
    'mount --bind "$1" /etc/hosts; hostname "$2"; shift 2; exec "$@"' sh "$names/$number" "host$number" \
    "${PYTHON:-python}" -m torch.distributed.run \
    --nnodes 2 --node-rank "$number" --master-addr host0 -m sparring "$@"
}

host 0 $$ "$@" &
first_job=$!
host 1 $second "$@" &
wait $!
wait $first_job
