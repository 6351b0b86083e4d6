"""Nurse rostering in the format of Curtois and Qu: a model, and an evaluator that shares no code with it."""

import itertools

import numpy as np

import ebm

OFF = "-"


def read(path):
    sections = {}
    for line in path.read_text().split():
        if line.startswith("SECTION_"):
            rows = sections[line.removeprefix("SECTION_")] = []
        else:
            rows.append(line.split(","))
    return sections


def model(sections, *, has_choices, has_products):
    """The problem, and a function that reads each nurse's shifts from an answer."""
    days, shifts = range(int(sections["HORIZON"][0][0])), [row[0] for row in sections["SHIFTS"]]
    cells = list(itertools.product([row[0] for row in sections["STAFF"]], days))
    problem = ebm.Problem()
    if has_choices:
        choice = problem.choice("shift", cells, options=[OFF, *shifts])
        x = {(*cell, shift): choice[cell] == shift for cell in cells for shift in shifts}
    else:
        x = problem.binary("x", [(*cell, shift) for cell in cells for shift in shifts])
    for nurse, most, longest, shortest, *limits in sections["STAFF"]:
        most_in_a_row, least_in_a_row, least_off, most_weekends = map(int, limits)
        work = [sum(x[nurse, day, shift] for shift in shifts) for day in days]
        minutes = sum(int(row[1]) * x[nurse, day, row[0]] for day in days for row in sections["SHIFTS"])
        rules = [minutes <= int(longest), minutes >= int(shortest)]
        rules += [] if has_choices else [on <= 1 for on in work]
        for shift, count in (limit.split("=") for limit in most.split("|")):
            rules.append(sum(x[nurse, day, shift] for day in days) <= int(count))
        for (shift, _, barred), day in itertools.product(sections["SHIFTS"], days[1:]):
            rules += [x[nurse, day - 1, shift] + x[nurse, day, s] <= 1 for s in barred.split("|") if s]
        rules += [sum(work[day : day + most_in_a_row + 1]) <= most_in_a_row for day in days[:-most_in_a_row]]
        for on, least in ((work, least_in_a_row), ([1 - on for on in work], least_off)):
            for length in range(1, least):
                for day in days[1:-length]:
                    rules.append(on[day - 1] + length - sum(on[day : day + length]) + on[day + length] >= 1)
        pairs = [work[saturday : saturday + 2] for saturday in days[5::7]]
        if has_products:
            weekends = [a + b - a * b for a, b in pairs]
        else:
            weekends = problem.binary(("weekend", nurse), len(pairs))
            rules += [on <= weekend for weekend, pair in zip(weekends, pairs, strict=True) for on in pair]
        rules.append(sum(weekends) <= most_weekends)
        rules += [work[int(day)] == 0 for who, *free in sections["DAYS_OFF"] if who == nurse for day in free]
        problem.add_constraint(nurse, rules)
    for day, shift, wanted, under, over in sections["COVER"]:
        present = sum(x[row[0], int(day), shift] for row in sections["STAFF"])
        problem.add_constraint(("under", day, shift), present >= int(wanted), weight=int(under))
        problem.add_constraint(("over", day, shift), present <= int(wanted), weight=int(over))
    refused = sum(int(w) * (1 - x[who, int(day), s]) for who, day, s, w in sections["SHIFT_ON_REQUESTS"])
    forced = sum(int(w) * x[who, int(day), s] for who, day, s, w in sections["SHIFT_OFF_REQUESTS"])
    problem.set_objective(refused + forced)

    def roster(answer):
        taken = {cell: "".join(s for s in shifts if answer[x[*cell, s]]) or OFF for cell in cells}
        return {row[0]: [taken[row[0], day] for day in days] for row in sections["STAFF"]}

    return problem, roster


def penalty(sections, roster):
    """Infinite if the roster breaks a rule."""
    lengths = {OFF: 0} | {shift: int(minutes) for shift, minutes, _ in sections["SHIFTS"]}
    barred = {(shift, then) for shift, _, later in sections["SHIFTS"] for then in later.split("|")}
    for nurse, most, longest, shortest, *limits in sections["STAFF"]:
        most_in_a_row, least_in_a_row, least_off, most_weekends = map(int, limits)
        row = roster[nurse]
        runs = [(is_on, len(list(run))) for is_on, run in itertools.groupby(shift != OFF for shift in row)]
        checks = [
            int(shortest) <= sum(lengths.get(shift, np.inf) for shift in row) <= int(longest),
            all(row.count(limit.split("=")[0]) <= int(limit.split("=")[1]) for limit in most.split("|")),
            not barred & set(itertools.pairwise(row)),
            all(length <= most_in_a_row for is_on, length in runs if is_on),
            all(length >= (least_in_a_row if is_on else least_off) for is_on, length in runs[1:-1]),
            sum(row[day : day + 2] != [OFF, OFF] for day in range(5, len(row), 7)) <= most_weekends,
            all(row[int(day)] == OFF for who, *free in sections["DAYS_OFF"] if who == nurse for day in free),
        ]
        if not all(checks):
            return np.inf
    total = sum(int(w) for who, day, s, w in sections["SHIFT_ON_REQUESTS"] if roster[who][int(day)] != s)
    total += sum(int(w) for who, day, s, w in sections["SHIFT_OFF_REQUESTS"] if roster[who][int(day)] == s)
    for day, shift, wanted, under, over in sections["COVER"]:
        short = int(wanted) - sum(row[int(day)] == shift for row in roster.values())
        total += short * int(under) if short > 0 else -short * int(over)
    return total
