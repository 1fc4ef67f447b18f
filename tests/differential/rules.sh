#!/usr/bin/env bash
# Leaves out each rule of the merged way in turn, or those that are named, and fails unless a seeded set then differs.
set -euo pipefail
cd "$(dirname "$0")/../.."

cargo build --locked --package wavekiln --package differential --features batch/waive-rules
bin=$(realpath "${CARGO_TARGET_DIR:-target}/debug")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cp "$bin/wavekiln" "$bin/differential" "$work"

# The hazards that are aimed at each rule, by how their names start. A rule that is not here gets every set.
declare -A hazards=(
  [Pragma]=pragma- [Using]=using- [SharedName]=shared-name- [Shape]=operator [NamedOnce]=specialisation-ends
  [Attribute]=attribute- [BlockExtern]=block-extern [StatefulFriend]=stateful-friend [Column]=column
  [Renaming]=overload-in [NameAsText]=type-name-as [OwnRoots]=kernel-in- [ForeignReach]=foreign-reach
  [UnclaimedRoot]=unclaimed- [UnusedWarning]=unused-
)
rules=("$@")
if [ ${#rules[@]} = 0 ]; then
  mapfile -t rules < <(sed -n '/^pub enum Rule/,/^}/s/^    \(.*\),$/\1/p' crates/batch/src/way.rs)
fi
status=0
for rule in "${rules[@]}"; do
  WAVEKILN_WAIVED_RULE=$rule "$work/differential" --wavekiln "$work/wavekiln" --jobs "$(nproc)" \
    --seeds 0..3000 --feature "${hazards[$rule]:-}" --first >"$work/log" || true
  if grep -q 'differences: [1-9]' "$work/log"; then
    echo "$rule: caught by seed $(head -n 1 "$work/log")"
  else
    echo "$rule: not caught"
    status=1
  fi
done
exit $status
