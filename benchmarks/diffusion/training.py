"""Training by the plain masked-diffusion loss, from where an earlier run stopped."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from toolrail.files import writing_atomically

SAVE_SECONDS = 240

Example = tuple[list[int], list[int]]
"""A prompt, and the canvas that answers it."""
Batches = Callable[[random.Random], Iterator[Sequence[Example]]]
"""The examples of one batch are equally long."""
Predict = Callable[[Tensor, Tensor], Tensor]
"""From rows of tokens and their masked places to the logits there."""


def loss_of(predict: Predict, batch: Sequence[Example], mask: int, rng: random.Random) -> Tensor:
    """Each canvas has any number of masks with equal chance, and weighs the same whatever it is."""
    targets = torch.tensor([prompt + canvas for prompt, canvas in batch])
    weights = torch.zeros(targets.shape)
    for row, (prompt, canvas) in zip(weights, batch, strict=True):
        count = rng.randint(1, len(canvas))
        row[rng.sample(range(len(prompt), len(row)), count)] = 1 / count
    masked = weights > 0
    logits = predict(targets.masked_fill(masked, mask), masked).float()
    losses = nn.functional.cross_entropy(logits, targets[masked], reduction="none")
    return losses @ weights[masked] / len(batch)


def train(
    model: nn.Module,
    predict: Predict,
    batches: Batches,
    *,
    mask: int,
    steps: int,
    rate: float,
    checkpoint: Path,
    is_enough: Callable[[], bool] = lambda: False,
) -> None:
    """`is_enough` is asked after each twentieth of the steps."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    masters = [parameter.detach().float().clone() for parameter in trained]  # Updates are small.
    optimizer = torch.optim.AdamW(masters, betas=(0.9, 0.98), weight_decay=0.0, fused=True)
    done, saved, losses = 0, time.monotonic(), []
    if checkpoint.exists():
        weights, moments, done = torch.load(checkpoint, weights_only=True)
        _copy(weights, masters)
        _copy(weights, trained)
        optimizer.load_state_dict(moments)
    rng = random.Random(done)
    for step, batch in zip(range(done + 1, steps + 1), batches(rng), strict=False):
        optimizer.param_groups[0]["lr"] = rate * min(step / 30, 1, 1.5 * (1 - (step - 1) / steps))
        loss = loss_of(predict, batch, mask, rng)
        loss.backward()
        for master, parameter in zip(masters, trained, strict=True):
            master.grad, parameter.grad = parameter.grad.float(), None
        nn.utils.clip_grad_norm_(masters, 1.0)
        optimizer.step()
        _copy(masters, trained)
        losses.append(loss.item())
        if step * 20 // steps > (step - 1) * 20 // steps:
            print(f"Step {step}/{steps}: loss {sum(losses) / len(losses):.3f}", flush=True)
            losses, done = [], steps if is_enough() else step
        if done == steps or time.monotonic() - saved > SAVE_SECONDS:
            with writing_atomically(checkpoint) as file:
                torch.save((masters, optimizer.state_dict(), max(step, done)), file)
            saved = time.monotonic()
        if done == steps:
            break


@torch.no_grad()
def _copy(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)
