"""Say how each kernel of a plan is scheduled."""

from collections.abc import Iterable

from kernelgen.codegen import compiler
from kernelgen.execution.inspection.walks import TargetOf
from kernelgen.execution.scope import Scope
from kernelgen.ir.plan import Launch, Step
from kernelgen.runtime.backend import LOOPY_LOCK
from kernelgen.transforms.explanation import Explanation, account_of


def explain(outline: Iterable[tuple[Step, Scope]], target_of: TargetOf) -> Explanation:
    """The kernels come in the order of their first launches."""
    accounts = {}
    for step, scope in outline:
        if isinstance(step, Launch) and step.spec not in accounts:
            schedule = compiler.schedule_for(step.spec, target_of(step, scope))
            with LOOPY_LOCK:
                accounts[step.spec] = account_of(compiler.plain_program(step.spec), schedule)
    return Explanation("\n\n".join(accounts.values()) or "# This call runs no kernel.")
