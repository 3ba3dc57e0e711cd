"""The campaign in small. docs/fault-campaign.md has the full one."""

from tests.campaign.run import Campaign, Plan

# A broker takes long to start again, and a stranded connection to be found out.
KINDS = ("kill", "suspend", "cut", "black-hole", "duplicate", "expunge", "renumber", "restart-postgres")


def test_nothing_is_lost_or_doubled_under_faults():
    outcome = Campaign(Plan(seed=1, emails=800, faults=len(KINDS), kinds=KINDS, longest=3, recovery=90)).run()

    assert dict(outcome.findings) == {}
    assert outcome.figures["faults"] >= len(KINDS) - 2  # duplicating and expunging can come too late to catch any
    assert min(outcome.figures[name] for name in ("rows", "dead letters", "looks", "struck with mail in flight")) > 0
