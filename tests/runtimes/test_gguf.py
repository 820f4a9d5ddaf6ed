"""Finding GGUF files. Needs no llama.cpp."""

import pytest

from toolrail.runtimes.gguf import choose, locate
from toolrail.runtimes.registry import choose_runtime

PARTS = [f"BF16/m-BF16-0000{part}-of-00002.gguf" for part in (1, 2)]
FILES = ["README.md", "m-Q4_K.gguf", "m-Q4_K_M.gguf", "m-F16.gguf", "mmproj-F16.gguf", *PARTS]


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (None, ["m-Q4_K_M.gguf"]),
        ("q4_k", ["m-Q4_K.gguf"]),
        ("F16", ["m-F16.gguf"]),
        ("m-F16.gguf", ["m-F16.gguf"]),
        ("bf16", PARTS),
        (PARTS[1], PARTS),
    ],
)
def test_a_tag_or_a_file_picks_one_model(wanted, expected):
    assert choose(FILES, wanted) == expected


def test_a_choice_that_is_unclear_lists_the_files():
    assert choose(["only.gguf", "README.md"]) == ["only.gguf"]
    with pytest.raises(ValueError, match=r"name one of its files: .*m-Q4_K_M\.gguf"):
        choose(FILES, "Q2_K")
    with pytest.raises(ValueError, match="no GGUF file"):
        choose(["config.json"])


@pytest.mark.parametrize(
    "other", ["mtp-m-Q4_K_M.gguf", "eagle3-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "UD/m-Q4_K_M.gguf"]
)
def test_a_second_match_does_not_change_the_quantisation(other):
    files = ["m-Q4_K_M.gguf", "m-Q8_0.gguf", other]
    assert choose(files) == choose(files, "Q4_K_M") == ["m-Q4_K_M.gguf"]
    assert choose(files, other) == [other]


def test_quantising_statistics_are_no_model():
    assert choose(["imatrix.gguf", "m-IQ2_M-imatrix.gguf"]) == ["m-IQ2_M-imatrix.gguf"]


def test_two_different_models_are_not_chosen_between():
    with pytest.raises(ValueError, match="name one of its files"):
        choose(["m-1B-Q4_K_M.gguf", "m-70B-Q4_K_M.gguf", "m-1B-Q8_0.gguf"])


def test_gguf_models_go_to_llama_cpp(tmp_path):
    (blob := tmp_path / "sha256-0").write_bytes(b"GGUF\x03")
    for model in (str(blob), "missing.gguf", "a/b-GGUF", "a/b:Q8_0", "a/b/c.gguf"):
        assert choose_runtime(None, model) == "llama-cpp"
    for model in ("a/b", str(tmp_path)):
        assert choose_runtime(None, model) == "transformers"
    assert choose_runtime("llama.cpp", "a/b") == "llama-cpp"


@pytest.mark.parametrize("model", ["missing.gguf", "models/missing.gguf", "./a/missing.gguf"])
def test_a_missing_file_is_not_sought_on_the_hub(model):
    with pytest.raises(ValueError, match=r"^there is no such file$"):
        locate(model)


def test_every_part_is_downloaded(monkeypatch):
    fetched = []

    def download(repo, file):
        fetched.append((repo, file))
        return f"cache/{file}"

    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda repo: FILES)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert locate("owner/m-GGUF:BF16").as_posix() == f"cache/{PARTS[0]}"
    assert fetched == [("owner/m-GGUF", part) for part in PARTS]
