#!/bin/sh
# Make sure that the given Python has a CPU driver that builds kernels.
set -eu
python=$1

works() {
    "$python" -c '
import sys
import kernelgen as kg
try:
    kg.P2P(kg.laplace(3), device="cpu")([[0, 0, 0]], [[1, 0, 0]])
except kg.DeviceError as error:
    sys.exit(str(error))'
}

works && exit
echo "The CPU driver from pip cannot build kernels here. Getting Debian's pocl-opencl-icd."
if ! command -v apt-get >/dev/null; then
    echo "There is no apt-get. Install PoCL with this system's package manager, and run make again." >&2
    exit 1
fi
[ "$(id -u)" = 0 ] && as_root= || as_root=sudo
$as_root apt-get update -qq
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq binutils pocl-opencl-icd
# It would stay listed as a device, and loopy's own tools take the first one that they find.
"$python" -m pip uninstall --quiet --yes pocl-binary-distribution
works
