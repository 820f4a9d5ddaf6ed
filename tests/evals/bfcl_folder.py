"""A few items of our own, in BFCL's layout."""

from tests.evals.scripted import write_lines

AREA = {
    "name": "shape.area",
    "description": "The area of a rectangle.",
    "parameters": {
        "type": "dict",
        "properties": {
            "width": {"type": "float"},
            "unit": {"type": "string"},
            "sides": {"type": "tuple", "items": {"type": "integer"}},
            "style": {"type": "dict", "properties": {"type": {"type": "any"}}},
        },
        "required": ["width"],
    },
}


def answer(width):
    optional = {"unit": ["Square cm", ""], "sides": [[1, 2], ""], "style": [{"type": ["a"]}, ""]}
    return {"shape.area": {"width": [width], **optional}}


def write_bfcl(folder, counts):
    """So many items in each category. Each one's question is its id."""
    for category, count in counts.items():
        ids, name = [f"{category}_{n}" for n in range(count)], f"BFCL_v4_{category}.json"
        rows = [
            {"id": id, "question": [[{"role": "user", "content": id}]], "function": [AREA]}
            for id in ids
        ]
        write_lines(folder / name, rows)
        if "relevance" not in category:
            truth = [answer(2.0), answer(3.0)][: 2 if "parallel" in category else 1]
            answers = [{"id": id, "ground_truth": truth} for id in reversed(ids)]
            write_lines(folder / "possible_answer" / name, answers)
    return folder
