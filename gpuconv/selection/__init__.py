"""Which plan of the candidates runs: the default, a tuned winner, or the next after a failed trial."""
