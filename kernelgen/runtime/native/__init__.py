"""The native backend: OpenCL C on the CPU with no driver, through the clang in `ziglang`.

    OpenCL C --source--> plain functions --toolchain--> shared object --objects--> loaded library

`threads.c` deals the groups of a launch to threads, and `backend` ties all of this together.
"""
