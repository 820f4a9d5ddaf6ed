"""The 128-bit integer for compilers that have none, against Python's integers."""

import itertools
import random
import shutil
import subprocess
from pathlib import Path

import pytest

NATIVE = Path(__file__).parents[2] / "native"
PROGRAM = """
#include <cstdio>
#include "uint128.hpp"
using toolrail::Uint128;
using Half = unsigned long long;
int main() {
  for (Half h[4]; std::scanf("%llu %llu %llu %llu", h, h + 1, h + 2, h + 3) == 4;) {
    const Uint128 a = Uint128(h[0]) << 64 | h[1], b = Uint128(h[2]) << 64 | h[3];
    const int bits = h[3] % 128;
    for (Uint128 x : {a + b, a - b, a * b, a / b, a % b, a << bits, a >> bits, Uint128(a < b)})
      std::printf("%llu %llu\\n", Half(x >> 64), Half(x));
  }
}
"""


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_arithmetic_is_pythons(tmp_path):
    program = tmp_path / "program"
    command = ["c++", "-std=c++20", "-I", NATIVE, "-o", program, "-x", "c++", "-"]
    subprocess.run(command, input=PROGRAM, text=True, check=True)
    draw = random.Random(0).getrandbits
    values = [2**bits + step for bits in (1, 32, 63, 64, 65, 127) for step in (-1, 0, 1)]
    values += [2**128 - 1, 10**27, *(1 + draw(bits) for bits in range(1, 128, 3))]
    pairs = list(itertools.product([0, *values], values))
    lines = "".join(f"{a >> 64} {a % 2**64} {b >> 64} {b % 2**64}\n" for a, b in pairs)
    output = subprocess.check_output([program], input=lines, text=True)
    assert [tuple(map(int, line.split())) for line in output.splitlines()] == [
        divmod(x % 2**128, 2**64)
        for a, b in pairs
        for x in (a + b, a - b, a * b, a // b, a % b, a << b % 128, a >> b % 128, a < b)
    ]
