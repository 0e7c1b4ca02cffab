"""Checks of a spec's gradients and of every backend, against oracles that share no code with them."""

from srngen.verify.report import Coverage, Report, Row, Status, Unchecked
from srngen.verify.verification import assert_verified, verify

__all__ = ["Coverage", "Report", "Row", "Status", "Unchecked", "assert_verified", "verify"]
