"""Checks of a spec's gradients and of every backend, against oracles that share no code with them."""

from srngen.verify.checks import assert_verified, verify
from srngen.verify.report import Report, Row, Status

__all__ = ["Report", "Row", "Status", "assert_verified", "verify"]
