#!/bin/sh
# Commits a copy of this example to a new repository, changes its prompt, and gates that change.
set -eu
copy=$(mktemp -d)
cd "$(dirname "$0")"
cp ./*.py headlines.json better-prompt.patch "$copy"
cd "$copy"
git init --quiet --initial-branch main
git add .
git -c user.name=example -c user.email=example@example.com commit --quiet --message "Start"
git apply better-prompt.patch
git --no-pager diff --unified=0
echo "The project is in $copy. A first run downloads the model, 724 MB."
pytest --geode-gate improvement --geode-concurrency 2 "$@"
