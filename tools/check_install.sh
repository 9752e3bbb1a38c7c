#!/bin/sh
# Install the last commit as a user would, from a wheel and from a git URL, and use it with every
# system driver hidden.
set -eu
python=${1:-python3}
repository=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
"$python" -m venv "$folder/venv"
cd "$folder"
mkdir no-drivers
unset PYTHONPATH KERNELGEN_DEVICE
export OCL_ICD_VENDORS="$folder/no-drivers" KERNELGEN_CACHE_DIR="$folder/cache"

use() {
    rm -rf cache picture.png
    venv/bin/kernelgen devices | head -n 1 | grep '^native'
    sed -n '/^```python$/,/^```$/{/^```/!p}' clone/README.md >example.py
    venv/bin/python example.py | grep -F '[0.73575888 0.36787944]'
    venv/bin/kernelgen fractal 'z**2 + c' --size 300x200 -o picture.png
    test -s picture.png
}

git clone --quiet "$repository" clone
venv/bin/pip wheel --quiet --no-deps --wheel-dir wheels ./clone
venv/bin/pip install --quiet wheels/*.whl
use
venv/bin/pip uninstall --quiet --yes kernelgen
venv/bin/pip install --quiet "git+file://$folder/clone"
use
