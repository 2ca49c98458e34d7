#!/bin/bash
# Kills one training run again and again, and checks that it ends exactly as a run left alone.
#
#   tests/pose/kill_and_resume.sh build/bin/ppap 30 --recipe tiny --data PATH --epochs 8
#
# Every third kill falls while a checkpoint is being written, and the others at random moments.
set -euo pipefail
ppap=$1 kills=$2
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
run=$work/killed

milliseconds() { date +%s%3N; }
started=$(milliseconds)
"$ppap" train "$@" --out "$work/alone" >/dev/null
# Short enough that the run outlasts the kills.
longest=$((($(milliseconds) - started) / 5 + 1))

train() {
  if [ -e "$run/run.yaml" ]; then
    exec "$ppap" train --resume "$run" "${resume_flags[@]}"
  fi
  exec "$ppap" train "$@" --out "$run"
}
resume_flags=()
for ((i = 1; i < $#; i++)); do
  if [ "${!i}" = --threads ]; then resume_flags=("${@:i:2}"); fi
done

landed=0 saving=0
for ((kill = 1; kill <= kills; kill++)); do
  train "$@" >/dev/null 2>&1 &
  child=$!
  if ((kill % 3 == 0)); then
    until [ -e "$run/checkpoint.safetensors.$child.part" ] || ! kill -0 $child 2>/dev/null; do
      sleep 0.001
    done
  else
    wait_for=$(((RANDOM * 32768 + RANDOM) % longest / (kill % 3 == 1 ? 1 : 4)))
    sleep "$((wait_for / 1000)).$(printf %03d $((wait_for % 1000)))"
  fi
  kill -9 $child 2>/dev/null || true
  status=0
  wait $child 2>/dev/null || status=$?
  if [ $status != 0 ] && [ $status != 137 ]; then
    echo "a resumed run failed with status $status" >&2
    exit 1
  fi
  if [ ! -e "$run/scores.json" ]; then landed=$((landed + 1)); fi
  if [ -e "$run/checkpoint.safetensors.$child.part" ]; then saving=$((saving + 1)); fi
done
(train "$@" >/dev/null)

cmp "$work/alone/model.safetensors" "$run/model.safetensors"
# Other rows come by the clock, so compare those at each epoch's end: step, epoch, rate and scores.
epoch_rows() { awk -F, '$2 !~ /\./ {print $1, $2, $4, $(NF - 1), $NF}' "$1/log.csv"; }
diff <(epoch_rows "$work/alone") <(epoch_rows "$run")
# No row is doubled: steps only rise, but for the last row, which holds the final scores.
head -n -1 "$run/log.csv" | tail -n +2 | cut -d, -f1 | sort -n -u -c
echo "same model and log after $landed kills, $saving of them during a save"
[ $landed -gt 0 ]
