"""One command that tests and times gpuconv on a GPU machine whose time is scarce."""
