"""The driver is a module of its own, which its worker processes can import."""

import sys

from benchmarks.loops.driver import main

sys.exit(main())
