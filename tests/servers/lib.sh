# shellcheck shell=bash
# What the server scripts share. Each keeps one private server in one folder:
#
#   SCRIPT start DIR    set it up if DIR is new, start it, wait until it answers, print its URL
#   SCRIPT stop DIR     shut it down cleanly; `start` brings it back on the same port and data
#   SCRIPT kill DIR     the same with SIGKILL
#   SCRIPT pause DIR    freeze it, until `resume`
#   SCRIPT remove DIR   kill it, free its ports and delete DIR
#   SCRIPT prepare DIR  only set it up
#
# The first `start` reads these settings:
#
#   OUTBOX_TEST_TLS           a folder made by `certificates`: accept TLS connections only
#   OUTBOX_TEST_CLIENT_CERTS  `required`: also demand a client certificate
#
# A script defines `set_up`, `launch` and `answers`, and then calls `main`.

set -euo pipefail

kind=$(basename "$0")
verb=${1:?usage: $0 start|stop|kill|remove DIR}
dir=$(realpath -m "${2:?usage: $0 start|stop|kill|remove DIR}")
shift 2

PATH=$PATH:/usr/sbin
stop_signal=TERM
tls=${OUTBOX_TEST_TLS:-}
client_certs=${OUTBOX_TEST_CLIENT_CERTS:-}
# Where `tests/run --newest` keeps conda-forge's builds.
newest=${OUTBOX_TEST_NEWEST:-}

# PostgreSQL and PgBouncer refuse to run as root.
unprivileged=()
if ((EUID == 0)); then
    unprivileged=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
fi

give_to_unprivileged() {
    if ((EUID == 0)); then chown -R nobody:nogroup "$dir"; fi
}

# Keeps a value for later calls on this folder.
remember() {
    printf -v "$1" %s "$2"
    printf '%s=%q\n' "$1" "$2" >>"$dir/settings"
}

# Picks a port below the kernel's range for outgoing connections and claims it with a link, so that
# neither a client nor another copy of the tests takes it while the server is down.
reserve_port() {
    local candidate
    for _ in {1..200}; do
        candidate=$((12000 + RANDOM % 12000))
        if ! grep -qs ":$(printf %04X $candidate) " /proc/net/tcp /proc/net/tcp6 &&
            ln -sT "$dir" "/tmp/outbox-test-port-$candidate" 2>/dev/null; then
            echo "/tmp/outbox-test-port-$candidate" >>"$dir/claims"
            remember "$1" $candidate
            return
        fi
    done
    fail "found no free port"
}

# Starts a process that outlives this script, and records it.
daemon() {
    # shellcheck disable=SC2016
    setsid bash -c 'echo $$ >>pids; exec "$@"' daemon "$@" </dev/null >>log 2>&1 &
    started=$!
    disown
}

# Any thread counts: the files and ports stay open until the last one has ended.
alive() {
    grep -qs '^State:\s[^Z]' "/proc/$1"/task/*/status
}

await_exit() {
    local pid deadline=$((SECONDS + 120))
    for pid; do
        while alive "$pid"; do
            ((SECONDS < deadline)) || fail "process $pid did not end"
            sleep 0.05
        done
    done
}

fail() {
    echo "$kind in $dir: $1" >&2
    tail -n 30 "$dir/log" >&2
    exit 1
}

prepare() {
    if [[ ! -e $dir/settings ]]; then
        mkdir -p "$dir"
        cd "$dir"
        [[ -z $(ls -A) ]] || { echo "$dir is not empty: give a new folder" >&2 && exit 1; }
        echo "$kind" >kind
        touch log claims
        remember newest "$newest"
        remember password "$(openssl rand -hex 12)"
        remember host 127.0.0.1
        remember tls "$tls"
        reserve_port port
        if [[ $tls ]]; then
            remember host localhost
            install -m 600 "$tls"/{ca.pem,server.pem,server.key} .
        fi
        # A subshell whose status is not tested directly, so that `set -e` holds inside it.
        (set_up) >>log 2>&1 &
        wait $! || fail "could not be set up"
        source ./settings
    fi
}

# One of the values that another server's folder keeps.
setting_of() { (source "$1/settings" && echo "${!2}"); }

start() {
    prepare
    [[ ! -e pids ]] || fail "is already started"
    launch
    local deadline=$((SECONDS + 240))
    until answers >/dev/null 2>&1; do
        alive "$started" || fail "ended while starting"
        ((SECONDS < deadline)) || fail "did not answer within 240 s"
        sleep 0.2
    done
    echo "$url"
}

kill_server() {
    [[ -e $dir/pids ]] || return 0
    local parents children
    parents=$(<"$dir/pids")
    # Frozen first, so that it can neither start children nor react to their death.
    # shellcheck disable=SC2086
    {
        kill -STOP $parents 2>/dev/null || true
        children=$(pgrep -P "${parents//$'\n'/,}") || true
        kill -KILL $parents $children 2>/dev/null || true
        await_exit $parents $children
    }
    rm "$dir/pids"
    after_kill
}

after_kill() { :; }

before_remove() { :; }

signal_server() {
    local parents
    parents=$(<pids)
    # shellcheck disable=SC2046,SC2086
    kill -s "$1" $parents $(pgrep -P "${parents//$'\n'/,}") 2>/dev/null || true
}

main() {
    if [[ -e $dir/settings ]]; then
        cd "$dir"
        source ./settings
    elif [[ $verb == remove ]]; then
        exit 0
    elif [[ $verb != start && $verb != prepare ]]; then
        echo "$dir holds no server" >&2
        exit 1
    fi
    if [[ $newest ]]; then PATH=$newest/$kind/bin:$PATH; fi
    case $verb in
    start | prepare) "$verb" ;;
    pause) signal_server STOP ;;
    resume) signal_server CONT ;;
    stop)
        [[ -e pids ]] || exit 0
        kill -s $stop_signal "$(tail -n 1 pids)"
        await_exit "$(tail -n 1 pids)"
        sed -i '$d' pids
        if [[ -s pids ]]; then kill_server; else rm pids; fi
        ;;
    kill) kill_server ;;
    remove)
        kill_server
        before_remove
        xargs rm -f <claims
        rm -rf "$dir"
        ;;
    *)
        declare -F "verb_$verb" >/dev/null || { echo "$kind has no command '$verb'" >&2 && exit 2; }
        "verb_$verb" "$@"
        ;;
    esac
}
