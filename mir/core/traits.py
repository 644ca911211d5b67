"""Facts about a kind of op that passes and back ends ask for, so that none keeps a list of classes."""


class Traits:
    """The base of Operation. A class sets those that hold for it, and its subclasses inherit them."""

    is_pure = True
    """False where equal operands can give different results, so that nothing folds or merges it."""
    has_effect = False
    """It matters even if nothing reads its results, so it is never dead code."""
    is_commutative = False
    takes_containers = False
    """Its operands may be sequences and optionals."""

    moves_elements = False
    """Each element of a result is a copy of an element of a data operand, or zero."""
    is_strided_view = False
    """Each result is its first operand's memory under another offset and other strides."""
    only_compares = False
    """It picks elements, or their positions, by their order alone."""
    averages = False
    """Each element of the result is a weighted mean of elements of its data operand."""
    sums_products = False
    """It multiplies and accumulates: a layer, in which most of a model's time goes."""
    takes_any_axis_order = False
    """With its axes and its operands permuted alike, it gives the same result, permuted."""

    is_monotonic = False
    """A function of one element that never decreases."""
    is_transcendental = False
    """Engines approximate it, each in its own way."""
    is_bounded = False
    """Its results lie in a fixed range, whatever its operands."""
    is_discontinuous = False
    """It rounds, compares or ranks, so an error of one ULP in an operand can change a result by a step."""

    ignores_quantization = False
    """It takes and gives stored integers as they are, or applies their scales by itself."""

    @property
    def keeps_scale(self) -> bool:
        """Whether it can work on stored integers, if its data operands and results share one scale."""
        return self.moves_elements or self.only_compares
