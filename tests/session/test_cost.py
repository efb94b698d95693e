"""Each model call is priced as the model that made it."""

import pytest

from benthic.agent import events
from benthic.pricing import Usage, price
from benthic.session.cost import Tally

USAGE = Usage(10_000, 1000)


@pytest.mark.parametrize(
    ("ours", "reported", "priced_as"),
    [
        ("openai:gpt-5", "gpt-5-mini", "openai:gpt-5-mini"),
        ("openai:gpt-5", "gpt-5-2025-08-07", "openai:gpt-5"),
        ("openai:gpt-5", "gpt-5@on-a-gateway", "openai:gpt-5"),
        ("openai:gpt-5", "claude-haiku-4-5", "anthropic:claude-haiku-4-5"),
        ("local:gpt-5", "gpt-5-mini", "local:gpt-5"),
    ],
)
def test_a_subagent_is_priced_as_its_own_model(ours, reported, priced_as):
    tally = Tally(ours)
    tally.observe(events.Reply("", True, False, USAGE, reported, parent="task"))
    assert tally.cost == price(USAGE, priced_as)


def test_a_compaction_after_a_switch_is_priced_as_the_new_model(open_session):
    old = open_session(wire="responses").session
    reopened = open_session(wire="anthropic").session
    old.switch_model("openai:gpt-5-mini")
    old.tally.observe(events.Compacted(9000, 100, USAGE))
    reopened.take_over(old, [])
    reopened.tally.observe(events.Compacted(9000, 100, USAGE))
    expected = price(USAGE, "openai:gpt-5-mini") + price(USAGE, reopened.model.spec)
    assert reopened.tally.cost == pytest.approx(expected)
