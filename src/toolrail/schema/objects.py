"""Lowers a rule for objects to unpruned shapes, which `pruning` then settles."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from toolrail.schema.containers import Clause, ObjectRule, key_pattern
from toolrail.schema.keys import Region, exempt_holds, regions, restricted
from toolrail.schema.limits import MAX_ALTERNATIVES, MAX_COUNT, MAX_DIFFERENCE
from toolrail.schema.lowering import Site
from toolrail.schema.nodes import ANYTHING, NOTHING, STRING, Node, either, meet, negate
from toolrail.schema.shapes import Objects, Shape
from toolrail.schema.strings import is_writable, unbound


class _Plan(NamedTuple):
    """A rule whose clauses have been applied to each named key and each region of other keys."""

    values: dict[str, Node]
    required: frozenset[str]
    regions: list[Region]
    least: int
    most: int

    def having(self, key: str, node: Node = ANYTHING) -> _Plan:
        values = {**self.values, key: meet(self.values[key], node)}
        return self._replace(values=values, required=self.required | {key})

    def lacking(self, key: str) -> _Plan:
        return self._replace(values={**self.values, key: NOTHING})


def closing_clause(node: Node, *, is_root: bool) -> tuple[Clause, list[str]] | None:
    """For tool parameters: the clause that allows only keys that some branch names, and those.

    None for a nested object that names no key, or only keys that it must not have.
    """
    names: dict[str, None] = {}
    patterns: dict[str, Node] = {}
    closes = is_root
    seen, pending = set(), [(node, False)]
    while pending:
        part, negated = entry = pending.pop()
        if entry in seen:
            continue
        seen.add(entry)
        keywords = part.keywords
        named = [*keywords.get("properties", ()), *keywords.get("required", ())]
        closes |= not negated and bool(named or keywords.get("patternProperties"))
        for key, needed in keywords.get("dependentRequired", {}).items():
            named += [key, *needed]
        named += [key for v in keywords.get("enum", ()) if isinstance(v, dict) for key in v]
        names.update(dict.fromkeys(named))
        for pattern in keywords.get("patternProperties", ()):
            patterns[pattern] = key_pattern(pattern, part.place)
        children = reversed(list(part.in_place()))
        pending += ((child, negated or child is keywords.get("not")) for child in children)
    if not closes:
        return None
    exempt = either(patterns.values(), node.place)
    return Clause(frozenset(names), exempt, NOTHING, "patternProperties", node.place), list(names)


def closed(rule: ObjectRule, clause: Clause, names: list[str]) -> ObjectRule:
    if rule.open or (clause.exempt is NOTHING and rule.least > len(names)):
        return rule
    if any(own.exempt is NOTHING and own.value is NOTHING for own in rule.clauses):
        return rule
    properties = dict(rule.properties)
    for name in names:
        properties.setdefault(name, ANYTHING)
    return rule._replace(properties=properties, clauses=(*rule.clauses, clause))


def unpruned_objects(rule: ObjectRule, site: Site) -> Iterator[Objects]:
    plans = [_plan(rule, site)]
    for clause in rule.broken:
        plans = [each for plan in plans for each in _breaking(plan, clause, site)]
        if len(plans) > MAX_DIFFERENCE:
            how = f"only the first {MAX_DIFFERENCE} ways to break it are kept"
            site.log.narrowed(clause.place, clause.keyword, how)
            del plans[MAX_DIFFERENCE:]
    for plan in plans:
        if rule.implies:
            yield from _unpruned_with_dependencies(plan, rule.implies, site)
        else:
            yield _unpruned(plan, site)


def _plan(rule: ObjectRule, site: Site) -> _Plan:
    values = dict(rule.properties)
    mentioned = rule.required.union(*rule.implies, *(clause.names for clause in rule.broken))
    for clause in rule.broken:  # Naming the few keys that can break it lets one be required.
        for keys in site.algebra.alternatives(negate(clause.exempt), STRING):
            mentioned |= keys.listed or frozenset()
    values.update(dict.fromkeys(sorted(mentioned - values.keys()), ANYTHING))
    site.log.spend(len(values) * (1 + len(rule.clauses)) // 8)
    for clause in rule.clauses:
        for key in values:
            if key not in clause.names and not exempt_holds(clause.exempt, key, site):
                values[key] = meet(values[key], clause.value)
    for key, node in values.items():
        doubtful = node is not NOTHING and (site.key_spelling is not None or not key.isascii())
        if doubtful and not is_writable(key, site.key_spelling, site.place, "properties", site.log):
            values[key] = NOTHING
    others = regions(rule.clauses, site) if rule.most > len(rule.required) else []
    return _Plan(values, rule.required, others, rule.least, rule.most)


def _breaking(plan: _Plan, clause: Clause, site: Site) -> list[_Plan]:
    """The ways for an object to have a key that breaks the clause."""
    prover, wrong, bound = site.algebra.prover, negate(clause.value), negate(clause.exempt)
    plans = []
    site.log.spend(len(plan.values))
    for key, value in plan.values.items():
        spoken_of = key not in clause.names and exempt_holds(bound, key, site)
        if spoken_of and not prover.is_empty(meet(value, wrong)):
            if key in plan.required and prover.is_empty(meet(value, clause.value)):
                return [plan]
            site.log.spend(len(plan.values) // 16)
            plans.append(plan.having(key, wrong))
    all_named = all(keys.listed for keys in site.algebra.alternatives(bound, STRING))
    unnamed = [] if all_named else restricted(plan.regions, bound, wrong, clause, site)
    if not unnamed:
        return plans
    # Only a count can make a shape hold an unnamed key, and only if the named ones are known.
    named = [key for key, value in plan.values.items() if value is not NOTHING]
    if unnamed != plan.regions or not plan.required.issuperset(named):
        why = "masks can't require that some unnamed key breaks it"
        how = "either a named key does, or the optional keys are absent and all others do"
        if not site.log.may_narrow(clause.place, clause.keyword, why, how):
            return [plan]
    values = {key: v if key in plan.required else NOTHING for key, v in plan.values.items()}
    least = max(plan.least, len(plan.required) + 1)
    return [*plans, _Plan(values, plan.required, unnamed, least, plan.most)]


def _unpruned_with_dependencies(
    plan: _Plan, pairs: frozenset[tuple[str, str]], site: Site
) -> Iterator[Objects]:
    implies = _transitive(pairs, site)
    plan = _with_implied(plan, implies)
    if plan.least <= len(plan.required) and plan.most == MAX_COUNT:
        unpruned = _unpruned(plan._replace(least=0), site)
        unpruned.implies = implies
        yield unpruned
        return
    # The matcher doesn't count and follow dependencies at once, so take cases on each key.
    plans = [plan]
    for key in implies:
        site.log.spend(len(plans) * (1 + len(plan.values) // 8))
        cases = [_with_implied(each.having(key), implies) for each in plans]
        cases += [each.lacking(key) for each in plans]
        plans = [
            each for each in cases if all(each.values[k] is not NOTHING for k in each.required)
        ]
        if len(plans) > MAX_ALTERNATIVES:
            why = "too many dependencies are combined with a bound on the number of properties"
            site.log.unenforceable(site.place, "dependentRequired", why)
            plans = [plan]
            break
    yield from (_unpruned(each, site) for each in plans)


def _with_implied(plan: _Plan, implies: dict[str, frozenset[str]]) -> _Plan:
    needed = (implies[key] for key in plan.required if key in implies)
    return plan._replace(required=plan.required.union(*needed))


def _transitive(pairs: frozenset[tuple[str, str]], site: Site) -> dict[str, frozenset[str]]:
    direct: dict[str, set[str]] = {}
    for key, needed in sorted(pairs):
        direct.setdefault(key, set()).add(needed)
    closure = {}
    for key in direct:
        reached, pending = {key}, [key]
        while pending:
            following = direct.get(pending.pop(), set())
            site.log.spend(1 + len(following) // 32)
            pending += following - reached
            reached |= following
        closure[key] = frozenset(reached - {key})
    return closure


def _unpruned(plan: _Plan, site: Site) -> Objects:
    shape_of = site.shape_of
    properties: dict[str, Shape | None] = {
        key: None if node is NOTHING else shape_of(node) for key, node in plan.values.items()
    }
    extras = tuple(
        (keys, shape_of(node)) for texts, node in plan.regions if (keys := texts.shape())
    )
    return Objects(properties, plan.required, extras, None, {}, plan.least, unbound(plan.most))
