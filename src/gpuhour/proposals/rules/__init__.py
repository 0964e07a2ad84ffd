"""Every rule takes a dossier, and gives drafts and reasons against them."""

from gpuhour.proposals.rules import (
    elastic_share,
    mig,
    off_hours,
    placement,
    pool_size,
    queues,
    reclaim,
    smaller_gpu,
    time_slice,
)

RULES = (
    pool_size.propose,
    reclaim.propose,
    mig.propose,
    time_slice.propose,
    elastic_share.propose,
    smaller_gpu.propose,
    off_hours.propose,
    placement.propose,
    queues.propose,
)
