#!/usr/bin/env bash
# A Ray cluster on this machine, until Ctrl-C. Arguments go to `ray start`, such as --num-gpus=2.
set -euo pipefail
# shellcheck source=cluster/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

echo "Results go to $MOCL_DIST_OUT. End this cluster with Ctrl-C."
exec "${start_head[@]}" "$@"
