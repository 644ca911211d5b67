"""Running a graph: the back ends' interface, and the arrays that go in and out."""
