"""What a caller would notice in two models' outputs, beyond their numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from mir.analysis.pairs import Pair
from mir.analysis.recording import Recording, has_nan
from mir.core.graph import Graph
from mir.core.value import Value


def check_outputs(
    reference: Graph,
    subject: Graph,
    inputs: Mapping[Value, Value],
    pairs: Sequence[Pair],
    recording: Recording,
    titles: tuple[str, str],
) -> tuple[list[str], list[str]]:
    """The differences that count, and those that are only worth a note."""
    partners = {**inputs, **{pair.subject: pair.reference for pair in pairs}}
    given = {partners.get(value) for value in subject.outputs}
    # The subject may go on where the reference ends, but what the reference gives must be there.
    computed = given | {pair.reference for pair in pairs}
    problems = [_unmatched(value, titles[0]) for value in reference.outputs if value not in computed]
    notes = [_unmatched(value, titles[1]) for value in subject.outputs if value not in partners]
    for value in reference.outputs:
        if value in computed and value not in given:
            goes_on = any(partners.get(each) not in reference.outputs for each in subject.outputs)
            (notes if goes_on else problems).append(
                f"{titles[1]} computes '{value.name}', but does not return it."
            )
    if not pairs and list(map(partners.get, subject.outputs)) != list(reference.outputs):
        problems.append("No tensor was compared.")

    for pair in pairs:
        if not (pair.agrees and pair.subject.is_output and pair.reference.is_output):
            continue
        if has_nan(array := recording[pair.reference]) and np.isnan(array).all():
            problems.append(f"The output '{pair.subject.name}' is all NaN on both sides. Give valid inputs.")
        elif not array.size:
            notes.append(
                f"The output '{pair.subject.name}' is empty on both sides. Real inputs would show more."
            )
        ours, theirs = subject.outputs.index(pair.subject), reference.outputs.index(pair.reference)
        if ours != theirs:
            # Names or shapes would tell a caller which is which.
            rival = subject.outputs[theirs] if theirs < len(subject.outputs) else None
            is_trap = (
                pair.subject.name != pair.reference.name
                and rival is not None
                and rival.type == pair.subject.type
            )
            (problems if is_trap else notes).append(
                f"Output {theirs} of {titles[0]}, '{pair.reference.name}', "
                f"is output {ours} of {titles[1]}, '{pair.subject.name}'."
            )
        if pair.shapes[0] != pair.shapes[1] or pair.reference.dtype != pair.subject.dtype:
            (problems if _is_misshapen(pair) else notes).append(
                f"The output '{pair.subject.name}' is {pair.reference.dtype}{list(pair.shapes[0])} in "
                f"{titles[0]}, and {pair.subject.dtype}{list(pair.shapes[1])} in {titles[1]}."
            )
    return problems, notes


def _unmatched(output: Value, title: str) -> str:
    return f"Nothing matches the output '{output.name}' ({output.type}) of {title}."


def _is_misshapen(pair: Pair) -> bool:
    """The same elements in a row under other dims, as where a Reshape stands for a Transpose."""
    theirs, ours = ([size for size in shape if size != 1] for shape in pair.shapes)
    return pair.layout == 0 and len(theirs) == len(ours) and theirs != ours
