#!/usr/bin/env bash
# Runs BuildGrid, its PostgreSQL and two buildbox workers on 127.0.0.1 until it is interrupted.
# Usage: scripts/cluster.sh [PORT]. The tools come from `scripts/sdk.sh buildbox buildgrid`.
set -euo pipefail

readonly port=${1:-50051} postgres=/usr/lib/postgresql/15/bin
state=$(mktemp -d)
readonly state url=grpc://127.0.0.1:$port
readonly database="postgresql://buildgrid@/postgres?host=$state/postgres"
declare -A pids=()

# PostgreSQL refuses to run as root.
as_owner=()
((EUID != 0)) || as_owner=(setpriv --reuid nobody --regid nogroup --clear-groups)

# Each process has a group of its own, so that its children end with it.
start() {
  setsid "${@:2}" >>"$state/$1.log" 2>&1 &
  pids[$1]=$!
  echo $! >"$state/$1.pid"
}

stop() {
  local name signal
  trap '' INT TERM
  for name in worker1 worker2 proxy1 proxy2 server postgres; do
    [[ -n ${pids[$name]:-} ]] || continue
    # PostgreSQL takes an interrupt as the request to stop without waiting for its clients.
    [[ $name == postgres ]] && signal=INT || signal=KILL
    kill -s $signal -- "-${pids[$name]}" 2>/dev/null || true
    wait "${pids[$name]}" 2>/dev/null || true
  done
  rm -rf "$state"
  echo "the cluster has stopped" >&2
}

# await NAME COMMAND... repeats the command until it succeeds.
await() {
  until "${@:2}" >/dev/null 2>&1; do
    if ! kill -0 "${pids[$1]}" 2>/dev/null; then
      echo "error: $1 did not start:" >&2
      tail -n 20 "$state/$1.log" >&2
      exit 1
    fi
    sleep 0.2
  done
}

listens() { (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null; }

start_server() {
  start server bgd server start "$state/server.yml"
  await server listens
}

restart_server() {
  kill -s KILL -- "-${pids[server]}" 2>/dev/null || true
  wait "${pids[server]}" 2>/dev/null || true
  start_server
  echo "the server has restarted" >&2
}

start_worker() {
  local proxy=unix:$state/proxy$1.socket
  start "proxy$1" buildbox-casd "--cas-remote=http://127.0.0.1:$port" "--bind=$proxy" "$state/proxy$1"
  await "proxy$1" test -S "${proxy#unix:}"
  start "worker$1" buildbox-worker "--bots-remote=http://127.0.0.1:$port" "--cas-remote=$proxy" \
    "--buildbox-run=$(command -v buildbox-run-hosttools)" --request-timeout=10 --bots-retry-limit=12 "worker$1"
}

write_configuration() {
  cat >"$state/server.yml" <<TEXT
server:
  - !channel
    address: "127.0.0.1:$port"
    insecure-mode: true
authorization:
  method: none
monitoring:
  enabled: false
connections:
  - !sql-connection &database
    connection-string: "$database"
storages:
  - !disk-storage &blobs
    path: "$state/blobs"
caches:
  - !lru-action-cache &results
    storage: *blobs
    max-cached-refs: 100000
    cache-failed-actions: false
    allow-updates: true
schedulers:
  - !sql-scheduler &scheduler
    sql: *database
    storage: *blobs
    action-cache: *results
    bot-session-keepalive-timeout: 15
instances:
  - name: ""
    services:
      - !action-cache
        cache: *results
      - !execution
        scheduler: *scheduler
      - !cas
        storage: *blobs
      - !bytestream
        storage: *blobs
thread-pool-size: 400
TEXT
}

trap stop EXIT
trap exit INT TERM
! listens || {
  echo "error: port $port is in use; pass another, as in \`make cluster PORT=50052\`" >&2
  exit 1
}
# The workers run whatever they are sent, as the user who starts them. Only PostgreSQL's folder is open to its owner.
chmod 711 "$state"
install -d -m 700 ${as_owner:+-o nobody} "$state/postgres"
cd "$state"
"${as_owner[@]}" $postgres/initdb --no-sync --auth trust --username buildgrid "$state/postgres" >/dev/null
start postgres "${as_owner[@]}" $postgres/postgres -D "$state/postgres" -k "$state/postgres" -c listen_addresses=
await postgres $postgres/pg_isready --host "$state/postgres"
bgd migrate apply "$database" >"$state/migration.log" 2>&1 || {
  cat "$state/migration.log" >&2
  exit 1
}
write_configuration
start_server
export BUILDBOX_STAGER=copy-or-link
start_worker 1
start_worker 2
trap restart_server HUP

echo "logs and process ids are in $state; SIGHUP restarts the server, and Ctrl-C stops everything" >&2
echo "export WAVEKILN_REMOTE=$url"
while kill -0 "${pids[postgres]}"; do wait "${pids[postgres]}" || true; done
