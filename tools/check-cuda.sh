#!/usr/bin/env bash
# Usage: check-cuda.sh NVCC ARCHITECTURE
# Compiles the kernels for one architecture, and reads ptxas's report and the PTX: no kernel may
# spill, the hot ones may use no local memory, and the product must be on tensor cores.
set -euo pipefail
root=$(dirname "$(dirname "$(realpath "$0")")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$1" -std=c++20 -arch="sm_$2" -I "$root" --Werror=all-warnings -Xptxas -v --keep --keep-dir "$scratch" \
  -cubin "$root/kernels/runtime/cuda_launch.cu" -o "$scratch/kernels.cubin" 2>"$scratch/report" ||
  { cat "$scratch/report" && exit 1; }

awk '
  /Function properties for/ { kernel = $NF; hot = kernel ~ /WilsonKernel|RunProductWarps|RunBlasSteps/ }
  /bytes stack frame/ {
    seen += hot
    if ($5 + $9 > 0 || (hot && $1 > 0)) { print kernel ":" $0; bad = 1 }
  }
  END {
    if (seen < 7) { print "the report names only " seen " hot kernels"; bad = 1 }
    exit bad
  }' "$scratch/report"
grep -q 'mma\.sync\.aligned\.m16n8k8\.row\.col\.f32\.tf32\.tf32\.f32' "$scratch"/*.ptx ||
  { echo "the PTX has no TF32 mma instruction" && exit 1; }
