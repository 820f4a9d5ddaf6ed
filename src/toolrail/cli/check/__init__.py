"""`toolrail check`: what is enforced in some tools, what they cost, and what rules would do."""

from toolrail.cli.check.command import check

__all__ = ["check"]
