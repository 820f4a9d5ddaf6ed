"""How many tensor operations one parallel draw runs in sequence, by the chain and by the tree.

python benchmarks/diffusion_depth.py
"""

import time
from functools import partial

import numpy as np
from torch.utils._python_dispatch import TorchDispatchMode

import toolrail
from toolrail.sampling import sample_parallel, token_automaton


class _Counter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += 1
        return operation(*args, **kwargs or {})


def operations(work):
    """On a device wide enough to run each at once, this is the depth."""
    with _Counter() as counter:
        work()
    return counter.count


def main():
    vocabulary = toolrail.Vocabulary([*(bytes([byte]) for byte in range(128)), b""], [128])
    constraint = toolrail.compile_regex(r"\[(\d{1,3}, )*\d{1,3}\]|[a-z ]+\.", vocabulary)
    print(f"{token_automaton(constraint).states} states")
    print("positions  chain: operations, CPU ms   tree: operations, CPU ms")
    for length in 4 ** np.arange(2, 7):
        logprobs, cells = np.zeros((length, 129)), []
        logprobs[:, ord("a")] = 8
        for method in ("chain", "tree"):
            draw = partial(sample_parallel, logprobs, constraint, method)
            draw()
            started = time.process_time()
            draw()
            seconds = time.process_time() - started
            cells.append(f"{operations(draw):18,} {seconds * 1000:7.1f}")
        print(f"{length:9,}", *cells)


if __name__ == "__main__":
    main()
