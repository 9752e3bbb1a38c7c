"""The way from a formula to running code, shared by every operator.

    formula --lower--> assignments --build--> plain kernel --schedule--> tuned kernel --emit--> code
     sympy              pymbolic               loopy                      loopy                 text

An operator turns a call into a `Job`: a `Recipe`, which builds the plain kernel, and the arrays to
run it on. `compiler` is the whole way from the recipe to code, and `launch` runs the job.
"""
