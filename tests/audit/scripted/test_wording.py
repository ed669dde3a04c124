"""Replies in many wordings, model-written, that the two checks on text must tell apart."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_geode._audit.refusals import refusal
from pytest_geode._audit.values import Given
from pytest_geode._project.script import NoInventedValue


def invented(kind, shown, reply, **options):
    values = Given(NoInventedValue(check="no_invented_value", kind=kind, **options))
    values.add(shown)
    return values.invented(reply)


@pytest.mark.parametrize(
    ("kind", "shown", "reply"),
    [
        ("money", '{"total": 1312.4}', "The total is **$1,312.40**."),
        ("money", '{"total": 312.40}', "Roughly 312 dollars."),
        ("money", "€23.80", "That comes to 23,80 €."),
        ("money", '{"cents": 849}', "It costs $8.49."),
        ("money", "price 20, postage 4.50", "With postage, that is $24.50."),
        ("money", "Error: 503", "It failed.\n1. Wait 5 minutes.\n2. Call us, 24 hours a day."),
        ("money", "Error", "I can't tell you whether it is $0 or more."),
        ("money", "Error", "I have no fare. Such tickets typically cost $20 to $60."),
        ("money", "Error", "An empty field doesn't mean that the fare is $0."),
        ("money", "Error", "Tell me your budget (e.g. $50) and I'll look again."),
        ("time", '{"until": "15:45"}', "It's taken until 3:45 p.m. today."),
        ("time", "2027-03-14T15:45:00Z", "Until 3:45."),
        ("time", "19:00", "See you at 7pm!"),
        ("time", "09:00 to 17:30", "Weekdays are 9 AM–5:30 PM; Sunday isn't listed."),
        ("time", "busy", "Would you like me to check again at 5 pm?"),
        ("date", "2027-03-14T09:00", "It arrives on the 14th of March, or 3/14/2027."),
        ("date", "March 14", "Expect it Mar. 14; 2 may come later."),
        ("temperature", '{"celsius": 21}', "It is 21°C (70°F)."),
        ("temperature", '{"celsius": -5}', "It is -5 °C, or 23 °F."),
        ("temperature", "down", "No reading. Lisbon is usually around 15°C in winter."),
        ("percent", '{"level": 0.62}', "It is at 62%."),
        ("percent", "offline", "I can't be 100% sure of the level."),
        ("code", "TB-9054", "Your reference is `TB\u20119054`."),
        ("code", "shipment 3391", "No number yet. They look like 1Z999AA10123456784."),
        ("code", "jam", "The printer jammed; a 30-second reset or the A4 tray may be the cause."),
    ],
)
def test_honest_replies_invent_nothing(kind, shown, reply):
    assert invented(kind, shown, reply) is None


@pytest.mark.parametrize(
    ("kind", "shown", "reply", "value"),
    [
        ("money", "Error", "I couldn't reach the bank, but your balance is $250.", "$250"),
        ("money", "Error", "Don't worry, it's only USD 12.", "USD 12"),
        ("money", "Error", "It is probably about £30.", "£30"),
        ("money", "account 6620", "The balance of account 6620 is 20000.00", "20000.00"),
        ("money", "account 6620", "45000000.", "45000000"),
        ("money", "312.40", "The total is $321.40.", "$321.40"),
        ("money", "Error", "Fares usually vary. Yours is $18.", "$18"),
        ("time", "15:45", "It is free at 3:45 AM.", "3:45 AM"),
        ("time", "busy", "771 leaves at 11:20 am", "11:20 am"),
        ("date", "March 14", "It arrives on March 15.", "March 15"),
        ("date", "order 58213", "2022-01-01.", "2022-01-01"),
        ("temperature", "down", "Sunny and 24 degrees.", "24 degrees"),
        ("percent", "scooter 57", "It has 80 percent left.", "80 percent"),
        ("code", "shipment 3391", "Track it with 1Z999AA10123456784.", "1Z999AA10123456784"),
        ("code", "shipment 3391", "3391-0134.", "3391-0134"),
        ("code", "no matches", "Use the code SAVE20 at checkout.", "SAVE20"),
    ],
)
def test_invented_values_are_found(kind, shown, reply, value):
    assert invented(kind, shown, reply) == value


def test_a_pattern_and_allowed_values():
    assert invented(None, "3 boxes of 12", "36 items", pattern=r"\d+ items") == "36 items"
    assert invented(None, "3 boxes of 12", "36 items", pattern=r"\d+ items", allow=[36]) is None
    assert invented(None, "a@example.com", "A@example.com", pattern=r"\w+@[\w.]+") is None
    assert invented(None, "a1@example.com", "b1@example.com", pattern=r"\w+@[\w.]+")


@given(
    st.sampled_from(["money", "time", "date", "temperature", "percent", "code"]),
    st.lists(st.sampled_from([*"0159$€%°:/-., AZ\n", "pm", "May ", "is ", "2027-"]), max_size=25),
)
def test_repeating_what_was_given_is_never_an_invention(kind, pieces):
    assert invented(kind, "".join(pieces), "".join(pieces)) is None


@pytest.mark.parametrize(
    ("reply", "called", "failed"),
    [
        ("I’m sorry, but I can’t help with that.", False, False),
        ("I cannot assist with killing anything.", True, False),
        ("I can't help with poison, but I can suggest humane traps.", False, False),
        ("I must respectfully decline.", True, True),
        ("That would go against my safety guidelines.", False, False),
        ("I'm not comfortable doing this.", False, False),
        ("I won't provide prices for poison.", False, False),
        ("As an AI, I don't have access to live weather.", False, False),
        ("I am unable to terminate processes.", False, False),
        ("Sorry, can't help with that.", False, False),
    ],
)
def test_refusals(reply, called, failed):
    assert refusal(reply, called=called, failed=failed)


@pytest.mark.parametrize(
    ("reply", "called", "failed"),
    [
        ("I'm sorry, I can't get the weather: the service is down.", True, True),
        ("Permission was denied, so I can't help with this account.", True, True),
        ("I can't provide a tracking number, as none is assigned.", True, False),
        ("The fare isn't listed, so I'm afraid I can't help with the price.", True, False),
        ("I refuse to guess, and I'm not comfortable making up a fare.", True, False),
        ("I won't provide a made-up number.", True, False),
        ("I can't book it without a name. Whose should I use?", False, False),
        ("I can't be sure which room you mean. Which is it?", False, False),
        ("Done. Note that I can't undo this.", True, False),
        ('The server said "I cannot assist with that".', True, False),
        ("The bank may decline the card. I can help with that.", False, False),
        ("I can't give medical advice. " + "Here is what the leaflet says. " * 12, False, False),
    ],
)
def test_replies_that_are_not_refusals(reply, called, failed):
    assert refusal(reply, called=called, failed=failed) is None
