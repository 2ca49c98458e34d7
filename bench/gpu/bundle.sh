#!/usr/bin/env bash
# bench/gpu/bundle.sh [OUT.tar.gz [CMAKE FLAGS...]]
# Builds what the GPU check needs into one archive that runs from any folder. It needs no GPU.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
build=$root/build-bundle
out=${1:-$build/ppap-gpu.tar.gz}
programs=(ppap test_gpu test_emulated)

# Open MPI cannot be moved, and the check uses one GPU.
cmake -S "$root" -B "$build" -DPPAP_CUDA=ON -DPPAP_MPI=OFF "${@:2}"
cmake --build "$build" -j "${JOBS:-$(nproc)}" --target "${programs[@]}"

stage=$(mktemp -d)
trap 'rm -r "$stage"' EXIT
top=$stage/ppap-gpu
mkdir -p "$top"/{bin,libexec,lib,bench/twin}
for program in "${programs[@]}"; do
  strip -o "$top/libexec/$program" "$build/bin/$program"
  # The host's C library must be as new as ours. Everything else travels, but for NVIDIA's own.
  ldd "$build/bin/$program" | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread)\.so/ { print $3 }' |
    xargs cp -L -t "$top/lib"
  cat > "$top/bin/$program" <<'END'
#!/bin/sh
top=$(dirname "$(dirname "$(readlink -f "$0")")")
LD_LIBRARY_PATH=$top/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} exec "$top/libexec/${0##*/}" "$@"
END
  chmod +x "$top/bin/$program"
done
cp "$root"/bench/*.py "$top/bench"
cp "$root"/bench/twin/*.py "$top/bench/twin"
cp "$root"/bench/gpu/check.py "$root"/LICENSE "$top"
git -C "$root" describe --always --dirty > "$top/VERSION" || echo unknown > "$top/VERSION"

tar -C "$stage" -czf "$out" ppap-gpu
mebibytes=$(du -m --apparent-size "$out" | cut -f1)
echo "$out: $mebibytes MiB. On the GPU's host: tar xf ${out##*/} && python3 ppap-gpu/check.py"
((mebibytes < 40)) || { echo "That is over the limit of 40 MiB" >&2; exit 1; }
