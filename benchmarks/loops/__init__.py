"""Loopy kernels as their users write them: sequential, untagged, and with symbolic sizes."""

from benchmarks.loops import elements, matrices, particles, pointwise, reductions, stencils

SUITE = {
    problem.name: problem
    for family in (particles, stencils, reductions, matrices, elements, pointwise)
    for problem in family.PROBLEMS
}
