"""`toolrail eval`: whether an endpoint makes the right call."""

from toolrail.cli import measuring


def evaluate(
    url: measuring.Url,
    folder: measuring.BfclFolder,
    out: measuring.Out,
    category: measuring.Categories = None,
    model: measuring.ModelName = None,
    limit: measuring.Limit = None,
    extra_body: measuring.ExtraBody = "{}",
    concurrency: measuring.Concurrency = 8,
    api_key: measuring.ApiKey = None,
    retries: measuring.Retries = 3,
    timeout: measuring.Timeout = 600,
) -> None:
    """Score any OpenAI-compatible endpoint on the Berkeley Function Calling Leaderboard's files."""
    from toolrail.evals import accuracy, bfcl
    from toolrail.evals.runner import Runner

    with measuring.stopping_in_one_line():
        endpoint = measuring.endpoint_at(url, model, api_key, extra_body, retries, timeout)
        items = bfcl.read_items(folder, category or (), limit=limit)
        measuring.conclude(accuracy.evaluate(endpoint, items, Runner(out, concurrency)), out)
