"""What the layers below `mir.graph` know of a graph when they run."""


class Region:
    """The base of Graph, by which an op recognises the subgraphs among its attributes.

    Ops and shape rules call a graph's methods, but name its class only in annotations.
    """
