#!/usr/bin/env bash
# Runs every formatter and linter. The tools other than Rust's come from `scripts/sdk.sh test-tools`.
set -euo pipefail
cd "$(dirname "$0")/.."

# find_files PATTERN: the project's own files of that name, also in a copy without git.
find_files() {
  find . \( -name target -o -name build -o -name .git \) -prune -o -type f -name "$1" -print
}

if ! cargo fmt --version >/dev/null 2>&1 || ! cargo clippy --version >/dev/null 2>&1; then
  rustup component add rustfmt clippy
fi
cargo fmt --all --check
rustfmt --edition 2024 --check crates/batch/preload/fork.rs
cargo clippy --workspace --all-targets --locked -- -D warnings

mapfile -t scripts < <(find_files '*.sh')
shellcheck .ci/run "${scripts[@]}"

mapfile -t python < <(find_files '*.py')
ruff check "${python[@]}"
ruff format --check "${python[@]}"
mapfile -t python_source < <(find_files '*.py' | grep -v /tests/)
mypy --strict "${python_source[@]}"
