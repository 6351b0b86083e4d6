"""Turn equalities with slack bits into inequalities, and fill the slack in again afterwards."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ebm.optimize.recognition.program import BitProgram, row_entries, row_maxima
from ebm.runtime.checks import Array


class Slack(NamedTuple):
    row: int
    bits: Array
    digits: Array
    """The bits' coefficients, of one sign and the largest first. Their sums leave out no whole number."""


def without_slack(program: BitProgram, tolerance: float) -> tuple[BitProgram, list[Slack]]:
    """The slack bits stay in the program, and are to be fixed at 0.

    They may have costs that are proportional to their digits, within a relative `tolerance`.
    """
    rows = program.rows
    is_private = np.bincount(rows.indices, minlength=program.n_bits) == 1
    is_private &= np.diff(program.couplings.indptr) == 0
    is_private[program.products] = False
    is_one_hot = (program.upper == 1) & (row_maxima(rows, np.abs(rows.data - 1)) == 0)
    is_whole = (row_maxima(rows, rows.data % 1) == 0) & (program.upper == np.rint(program.upper))
    linear, lower, upper, slacks = program.linear.copy(), program.lower.copy(), program.upper.copy(), []
    for row in np.flatnonzero((lower == upper) & is_whole & (rows.astype(bool) @ is_private)).tolist():
        bits, coefficients = row_entries(rows, row)
        own, digits = bits[is_private[bits]], coefficients[is_private[bits]]
        prices = program.linear[own] / digits
        if is_one_hot[row]:
            # An option with a cost is left to its choice.
            own, digits, prices = own[prices == 0], digits[prices == 0], prices[prices == 0]
        kinds = sorted(
            {kind for kind in zip(digits.tolist(), prices.tolist(), strict=True) if abs(kind[0]) == 1}
        )
        options = [
            (_counter(digits * sign, np.isclose(prices, price, tolerance, 0)), price) for sign, price in kinds
        ]
        if not options:
            continue
        chosen, price = max(options, key=lambda option: (np.abs(digits[option[0]]).sum(), -abs(option[1])))
        if chosen.size == bits.size:
            continue
        slacks.append(Slack(row, own[chosen], digits[chosen]))
        linear[bits] -= price * coefficients
        lower[row] -= max(digits[chosen].sum(), 0)
        upper[row] -= min(digits[chosen].sum(), 0)
    return replace(program, linear=linear, lower=lower, upper=upper), slacks


def _counter(digits: Array, is_allowed: Array) -> Array:
    """The positions of allowed positive digits that count up from 0 with no gap."""
    alike = np.flatnonzero((digits > 0) & is_allowed)
    alike = alike[digits[alike].argsort(kind="stable")]
    is_reached = 2 * digits[alike] <= digits[alike].cumsum() + 1
    return alike[np.logical_and.accumulate(is_reached)][::-1]


def fill_slack(program: BitProgram, slacks: list[Slack], bits: Array) -> None:
    """Set the slack bits, which are 0, to meet the equalities of `program` as nearly as they can."""
    missing = program.upper - program.rows @ bits
    for row, own, digits in slacks:
        for bit, digit in zip(own.tolist(), digits.tolist(), strict=True):
            if missing[row] / digit >= 1:
                bits[bit] = 1
                missing[row] -= digit
