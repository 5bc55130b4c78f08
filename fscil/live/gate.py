"""Keep a session that damages the old classes from being served."""

from fscil.records import Commit


def rejection_reason(proposal: Commit, parent: Commit) -> str | None:
    """Why `proposal` must not be served, if it loses more than `live.max_loss` points beyond sampling noise."""
    if not (proposal.metrics and parent.metrics and (change := proposal.metrics.forgetting)):
        return None
    limit = proposal.policy.max_loss
    if change.loss - change.margin <= limit:
        return None
    before, after = parent.metrics.per_class, proposal.metrics.per_class
    worst = sorted((name for name in before if name in after), key=lambda name: after[name] - before[name])[:3]
    falls = ", ".join(f"{name} {before[name]:.0f} → {after[name]:.0f}" for name in worst)
    return (
        f"The gate held it back: accuracy on the old classes fell by {change.loss:.1f} ± {change.margin:.1f} points on "
        f"{change.images} held-out images (the limit is {limit:g}), and {change.turned_wrong:.1f}% of the right "
        f"answers turned wrong. Worst: {falls}."
    )
