"""Rewriting graphs by rules. docs/rewriting.md is the guide."""

from mir.rewrite.driver import apply_rules
from mir.rewrite.pattern import Match, Pattern
from mir.rewrite.report import Report
from mir.rewrite.rewriter import Rewriter
from mir.rewrite.rule import Rule, rule

__all__ = ["Match", "Pattern", "Report", "Rewriter", "Rule", "apply_rules", "rule"]
