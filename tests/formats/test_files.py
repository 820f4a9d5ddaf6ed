from pathlib import Path

import pytest

import toolrail

SAMPLE = Path(__file__).with_name("acme-v1.json")
TEXT = "<plan>Go.</plan><calls><run f><set a>1</set></run></calls><done>"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_format_file_of_version_1(tmp_path, encoding):
    path = tmp_path / "acme.json"
    path.write_text(SAMPLE.read_text(), encoding, newline="\r\n")
    expected = toolrail.Turn("Go.", None, [toolrail.Call("f", {"a": 1})])
    assert toolrail.parse(TEXT, [], str(path)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "Expecting value"),
        ("[]", "JSON object"),
        ('{"version": 2}', "version is 2"),
        ('{"calls": "x"}', "unknown field 'calls'"),
        ("{}", "'call'"),
        ('{"call": 5}', "call must be"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    path = tmp_path / "bad.json"
    path.write_text(content)
    with pytest.raises(ValueError, match=f"bad.json.*{message}"):
        toolrail.parse("", [], str(path))
