"""The Graph, and ways to build, copy and check one."""
