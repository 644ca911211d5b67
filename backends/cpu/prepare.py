def prepare(graph):
    return graph
