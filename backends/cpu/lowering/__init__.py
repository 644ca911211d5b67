"""From ops to steps. One file holds each family of ops; planner.py drives them over a graph."""
