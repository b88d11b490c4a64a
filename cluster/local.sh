#!/usr/bin/env bash
# A Ray cluster on this machine, until Ctrl-C. Arguments go to `ray start`, such as --num-gpus=2.
set -euo pipefail
# shellcheck source=cluster/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# On any system, 0 keeps all of Ray's ports on loopback. Set it to 1 if other machines are to join.
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=${RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER:-0}

echo "Results go to $MOCL_DIST_OUT. End this cluster with Ctrl-C."
exec "${start_head[@]}" "$@"
