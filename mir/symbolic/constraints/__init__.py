"""The conditions that a graph's sizes must meet: proving, solving and explaining them."""
