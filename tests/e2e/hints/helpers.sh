# The functions that the cases use. The origins are a.test, b.test, c.test and db.test.
# shellcheck shell=bash

# hint TEXT COMMAND...: runs a command that must print TEXT, and keeps that line in $line.
hint() {
  local text=$1 said
  shift
  said=$("$@" 2>&1 </dev/null)
  line=$(grep -F -m 1 -e "$text" <<<"$said") || echo "no \"$text\" in: $said"
}

# after TEXT [END]: prints the hint from just after TEXT, up to END or a semicolon.
after() {
  local rest=${line#*"$1"}
  printf '%s\n' "${rest%%"${2:-;}"*}"
}

# quoted [N]: prints the hint's Nth text in backquotes.
quoted() { cut -d '`' -f $((${1:-1} * 2)) <<<"$line"; }

# flag [N]: prints the name of the Nth flag that the hint mentions.
flag() { grep -oE -e '--[a-z-]+' <<<"$line" | sed -n "${1:-1}p"; }

# subject: prints what a line of the summary is about.
subject() { sed -E 's/^ *//; s/( \([a-z0-9, -]*\))?: .*//' <<<"$line"; }

# try FLAGS...: runs $work under `outbound run`, on the server if there is one.
try() {
  local config=(--config outbound.toml)
  [ -z "${OUTBOUND_STATE_DIR-}" ] || config=()
  outbound run "${config[@]}" "$@" -- bash -c "${work-echo started}"
}

# follow FLAGS...: like `try`, plus the flag from the hint, as a shell reads it.
follow() { eval "try \"\$@\" --$(after 'add --' | sed 's/, and .*//')"; }

# configure LINE...: replaces the configuration, except for [upstream].
configure() { printf '%s\n' "$@" "$(sed -n '/^\[upstream\]/,$p' outbound.toml)" >outbound.toml; }

# upstream LINE: adds a setting to [upstream].
upstream() { sed -i "/^\[upstream\]/a $1" outbound.toml; }

# start COMMAND...: starts a server, and waits until it is ready or has failed.
start() {
  : >~/log
  setpriv --pdeathsig KILL "$@" >>~/log 2>&1 &
  server=$!
  until grep -q ready ~/log || ! kill -0 $server 2>/dev/null; do sleep 0.02; done
  grep -q ready ~/log || cat ~/log
}

serve() {
  export OUTBOUND_STATE_DIR=~/state
  start outbound serve --config outbound.toml "$@"
}

stop() {
  [ -z "${server-}" ] || { kill "$server" && wait "$server"; } 2>/dev/null
  server=
}
trap stop EXIT

# meanwhile SCRIPT FLAGS...: like `try`, and runs SCRIPT outside the sandbox just before the command exits.
meanwhile() {
  local script=$1
  shift
  rm -f reached resumed
  work="$work; touch reached; until [ -e resumed ]; do sleep 0.02; done" try "$@" &
  local run=$!
  until [ -e reached ] || ! kill -0 $run 2>/dev/null; do sleep 0.02; done
  eval "$script" >/dev/null
  touch resumed
  wait $run
}

# For the command inside the sandbox.
statuses() { for url; do status "$url"; done | xargs; }
greet() { raw "$1" "$2" 'SSH-2.0-test\r\n'; }
act() { curl -sS -d "{\"name\": \"$1\", \"resource\": \"$2\"}" http://outbound.internal/actions | grep -o '"allowed":[a-z]*'; }
export -f get status raw can statuses greet act
