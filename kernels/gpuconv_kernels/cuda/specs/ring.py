"""The shared memory that a ring of stages needs for its barriers."""

MOST_STAGES = 8
RING_BYTES = 16 * MOST_STAGES
