"""From a plan to a C file and its header that need nothing else."""
