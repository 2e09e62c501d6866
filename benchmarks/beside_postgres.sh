# Sourced by a benchmark. Starts the server and PostgreSQL, on the ports $ours and $theirs, and stops both at the exit.
seconds=${1:-10}
marginalia=${MARGINALIA:-$(dirname "$0")/../target/release/marginalia}
postgres=$(find /usr/lib/postgresql -name initdb | sort -V | tail -1 | xargs dirname)
folder=$(mktemp -d)
export PGHOST=127.0.0.1 PGUSER=postgres PGSSLMODE=disable PGOPTIONS='-c client_min_messages=error'
unset MARGINALIA_PASSWORD MARGINALIA_READER_PASSWORD

# PostgreSQL refuses to run as root.
as_postgres() { if [ "$(id -u)" = 0 ]; then (cd / && runuser -u postgres -- "$@"); else "$@"; fi; }
[ "$(id -u)" != 0 ] || chown postgres "$folder"
sql() { psql --no-psqlrc --quiet --set=ON_ERROR_STOP=1 --port "$@"; }

"$marginalia" serve --data "$folder/ours" --http 127.0.0.1:0 --pg 127.0.0.1:0 >"$folder/ready" 2>"$folder/log" &
server=$!
trap 'kill $server; as_postgres "$postgres/pg_ctl" stop -s -D "$folder/theirs"; wait; rm -rf "$folder"' EXIT
trap 'exit 130' INT TERM
theirs=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
as_postgres "$postgres/initdb" --auth trust --username postgres --no-sync -D "$folder/theirs" >/dev/null
as_postgres "$postgres/pg_ctl" start -s -D "$folder/theirs" -l "$folder/theirs.log" -o "-p $theirs -k $folder -h 127.0.0.1"
until grep -q postgresql: "$folder/ready"; do kill -0 $server && sleep 0.1; done
ours=$(sed -n 's|.*postgresql:.*:\([0-9]*\)/.*|\1|p' "$folder/ready")

# Transactions per second of $folder/script.sql, given a port, a protocol and a number of clients.
rate() {
    pgbench --no-vacuum --file "$folder/script.sql" --time "$seconds" --port "$1" --protocol "$2" --client "$3" |
        sed -n 's/^tps = \([0-9]*\).*/\1/p'
}
