import sys

from kernelgen.cli.main import main

sys.exit(main())
