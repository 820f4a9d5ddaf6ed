"""What counts as the same value, and as one that the client gave."""

from decimal import Decimal

import pytest

from toolrail.turn.provenance import Provenance
from toolrail.turn.spelling import has_same_words, is_respelled


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("cityName", "city_name", True),
        ("search_web", "web_search", True),
        ("getHTTPStatus", "get-http-status", True),
        ("usd_to_eur", "eur_to_usd", False),
        ("cancel_order", "get_order", False),
        ("", "_", False),
    ],
)
def test_names(old, new, same):
    assert has_same_words(old, new) == same


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("$1,250", 1250, True),
        ("5", Decimal("5.0"), True),
        ("3 March 2027", "2027-03-03", True),
        ("04/03/2027", "2027-03-04", True),
        ("2027-03-04 2pm", "2027-03-04T14:00:00Z", True),
        ("555-867-5309", "(555) 867 5309", True),
        (1002, "ORD-1002", True),
        ("ord 1002", "ORD-1002", True),
        ("a, b", ["a", "b"], True),
        ("INV-1002", "ORD-1002", False),
        ("INV-1002", "ORD-INV-1002", False),
        ("ORD-10023", "ORD-1002", False),
        ("ORD-12", "ORD-0012", False),
        (250, 100, False),
        (-18, 18, False),
        (Decimal("19.99"), 1999, False),
        ("1.5", "15", False),
        ("2025-02-30", "2025-03-02", False),
        ("2027-03-04", "2027-04-03", False),
        ("2027-03-04T14:00", "2027-03-04", False),
        ("C++", "C", False),
        ("C#", "C", False),
        ("A-", "A", False),
        ("2.5mg", "25mg", False),
        ("1,5", 15, False),
        ("3/4", 34, False),
        ("2-3", 23, False),
        ("-5C", "5C", False),
        ("/srv/a/b", "/srv/ab", False),
        ("10.100.200.300", "10100200300", False),
        ("555.867.5309", "5558675309", True),
        ("Friday", "1999-01-01", False),
        ("March 2025", "2025-03-01", False),
        ("2027-03-04 10:00 EST", "2027-03-04T10:00:00Z", False),
        ("*.log", "log", False),
        ("../etc", "etc", False),
        ("/srv/app", "srv/app", False),
        ([1, 23], 123, False),
        (["a", "b", "c"], ["a", "b"], False),
    ],
)
def test_values(old, new, same):
    assert is_respelled(old, new, "^ORD-[0-9]{4}$") == same


@pytest.mark.parametrize(
    ("text", "value", "given"),
    [
        ("Pay $1,250.", 1250, True),
        ("Zahle 1.250,50 Euro.", Decimal("1250.5"), True),
        ("Send two hundred.", 200, True),
        ("Envoie deux cents euros.", 200, True),
        ("Eighteen below zero.", -18, True),
        ("For two hours.", 120, True),
        ("On February 30th.", "2025-02-30", True),
        ("Deploy to Staging!", "staging", True),
        ("Order 10023, please.", "ORD-10023", True),
        ("Thumbnails in /srv/app/cache.", "/srv/app/cache/thumbnails", True),
        ("東京の天気は？", "東京", True),
        ("Red and blue.", ["green", "blue"], True),
        ("Pay 1250.", 250, False),
        ("Look up my order.", "ORD-10023", False),
        ("Write to someone.", "john@example.com", False),
        ("Deploy to staging.", "staging-env", True),
        ("Weather in Paris?", "Paris, France", True),
        ("At 7pm.", "19:00", True),
        ("Pay in €.", "€", True),
        ("Call it exactly one time.", 100, False),
        ("Set a reminder.", "2025-02-30", False),
        ("Anything.", "", False),
        ("Order 3.", Decimal("1e9999"), False),
    ],
)
def test_provenance(text, value, given):
    assert Provenance([text]).has(value) == given
