#!/usr/bin/env bash
# Runs a command as two torch.distributed ranks with a slow link between them.
#
#     sudo benches/two_hosts.sh 1gbit python benches/data_parallel.py gpt2
#
# Each rank gets one core and a network namespace of its own. A token bucket holds each direction
# of the virtual cable between them to the rate, which is written as `tc` takes it.
set -euo pipefail

if [ $# -lt 2 ]; then
    echo "usage: $0 RATE COMMAND..." >&2
    exit 2
fi
rate=$1
shift
host=gradfuse-bench-$$

dismantle() {
    for rank in 0 1; do
        [ -e "/run/netns/$host-$rank" ] || continue
        ip netns pids "$host-$rank" | xargs --no-run-if-empty kill -KILL || true
        ip netns delete "$host-$rank"
    done
}
trap dismantle EXIT

ip netns add "$host-0"
ip netns add "$host-1"
ip -netns "$host-0" link add cable type veth peer name cable netns "$host-1"

for rank in 0 1; do
    ip -netns "$host-$rank" -batch - <<END
address add 192.168.213.1$rank/24 dev cable
link set cable up
link set lo up
END
    # A burst above 64 KiB lets offloaded TCP segments through whole; the long queue avoids drops.
    tc -netns "$host-$rank" qdisc add dev cable root tbf rate "$rate" burst 128kb limit 64mb
done

export WORLD_SIZE=2 MASTER_ADDR=192.168.213.10 MASTER_PORT=29500 GLOO_SOCKET_IFNAME=cable
export OMP_NUM_THREADS=1 MKL_NUM_THREADS=1
for rank in 0 1; do
    RANK=$rank ip netns exec "$host-$rank" taskset --cpu-list "$rank" "$@" &
done
# Whichever rank fails first ends the script, and with it the other.
wait -n
wait -n
