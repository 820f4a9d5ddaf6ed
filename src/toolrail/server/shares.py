"""Something scarce, shared so that no request and no API key can take it all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager


class Shares:
    """Half is divided among the tenants, and kept for them. A quarter is only for small claims.

    It belongs to the event loop, so it needs no lock.
    """

    def __init__(self, capacity: int, small: int, tenants: Collection[str]) -> None:
        self.capacity, self._small = capacity, small
        self._kept = dict.fromkeys(tenants, capacity // (2 * max(len(tenants), 1)))
        self._held: Counter[str] = Counter()

    @property
    def held(self) -> int:
        return self._held.total()

    @contextmanager
    def claim(self, tenant: str) -> Iterator[Claim]:
        """One request's claim, which starts at nothing and is given back at the end."""
        claim = Claim(self, tenant)
        try:
            yield claim
        finally:
            self._held[tenant] -= claim.amount

    def take(self, claim: Claim, amount: int) -> bool:
        others = (item for item in self._kept.items() if item[0] != claim.tenant)
        spared = sum(max(kept - self._held[tenant], 0) for tenant, kept in others)
        is_own = self._held[claim.tenant] + amount <= self._kept.get(claim.tenant, 0)
        if claim.amount + amount > self._small and not is_own:
            spared += self.capacity // 4
        if self.held + amount + spared > self.capacity:
            return False
        self._held[claim.tenant] += amount
        claim.amount += amount
        return True


class Claim:
    def __init__(self, shares: Shares, tenant: str) -> None:
        self._shares = shares
        self.tenant, self.amount = tenant, 0

    def grow(self, amount: int) -> bool:
        """False if there is no room, which leaves the claim as it was."""
        return self._shares.take(self, amount)
