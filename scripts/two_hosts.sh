#!/usr/bin/env bash
# Runs `sparring WORDS...` on two "hosts": network namespaces joined by a cable of their own, and
# to nothing else. They work in ./host0 and ./host1, so they share no run folder either.
#
#     scripts/two_hosts.sh train cnn-small fashion-mnist --eps 0.1 --steps 50 --out run
set -euo pipefail

if [ -z "${IN_FIRST_HOST:-}" ]; then
  IN_FIRST_HOST=1 exec unshare --map-root-user --net "$0" "$@"
fi

unshare --net sleep infinity &
second=$!
trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
until [ "$(readlink /proc/$second/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.1; done
ip link add name cable0 type veth peer name cable1 netns $second

host() { # its number, a process in its namespace, then the words
  local number=$1 inside=(nsenter --target "$2" --net)
  shift 2
  "${inside[@]}" ip address add "10.0.0.$((number + 1))/24" dev "cable$number"
  "${inside[@]}" ip link set "cable$number" up
  "${inside[@]}" ip link set lo up
  mkdir -p "host$number" && cd "host$number"
  GLOO_SOCKET_IFNAME=cable$number exec "${inside[@]}" "${PYTHON:-python}" -m torch.distributed.run \
    --nnodes 2 --node-rank "$number" --master-addr 10.0.0.1 -m sparring "$@"
}

host 0 $$ "$@" &
first_job=$!
host 1 $second "$@" &
wait $!
wait $first_job
