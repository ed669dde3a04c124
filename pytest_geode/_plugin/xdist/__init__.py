"""All that depends on pytest-xdist.

Its workers run the ordinary tests under their usual `--dist` mode. Each worker then stands for one
arm's process at a time, on its machine. Beyond xdist's documented hooks, this relies on two things:
the controller may collect once the workers are done, and a finished worker's gateway stays open.
"""
