"""State, which a stream carries from one step to the next. A plain run starts from the initial values."""

from __future__ import annotations

from mir.core.operands import Operand
from mir.core.operation import Operation


class StateAccess(Operation, abstract=True):
    """An op on a named state. It belongs in a model's main graph, never in a branch or a loop body."""

    is_pure = False
    has_effect = True
    ignores_quantization = True

    state: str


class ReadState(StateAccess):
    """What the state held after the last step, or `initial` in the first one."""

    initial = Operand()


class WriteState(StateAccess):
    """Makes x what the next step reads. Its result is x."""

    x = Operand()
