"""A plan in words."""

from typing import Any

from lab.reporting.text import number, plain_table, recipe_name, short_name


def describe_plan(plan: dict[str, Any]) -> str:
    goal = (
        f"The best use of {plan['budget']:g} core-hours"
        if "budget" in plan
        else f"The cheapest way to {plan['target_mae']:g} meV/Å"
    )
    parts = [f"{goal}, from {plan['trials']} trials:\n{_recipe(plan)}"]
    if plan["next"]:
        rows = [
            {
                "knob": short_name(step["knob"]),
                "to": step["to"],
                "core-hours": step["core_hours"],
                "meV/Å less": step["gain"],
                "per core-hour": step["gain_per_core_hour"],
            }
            for step in plan["next"]
        ]
        parts.append(f"What more would buy:\n{plain_table(rows)}")
    if "with_more_data" in plan:
        parts.append(
            f"That keeps to the data at hand. With new labels:\n{_recipe(plan['with_more_data'])}"
        )
    return "\n\n".join(parts)


def _recipe(plan: dict[str, Any]) -> str:
    low, high = map(number, plan["interval"])
    error, cost, labels = (number(plan[key]) for key in ("force_mae", "cost", "label_core_hours"))
    reach = ", ".join(
        f"{times:.2g} times the {what}" for what, times in plan["extrapolation"].items()
    )
    lacks = [
        f"The data lacks {n} for {short_name(knob)}: label those first."
        for knob, n in plan["lacks"].items()
    ]
    lines = [
        recipe_name(plan["recipe"], list(plan["recipe"])),
        f"Validation force MAE: {error} meV/Å; {low} to {high} in 19 runs of 20.",
        f"Cost: {cost} core-hours, of which labels {labels}.",
        f"Against the largest trials: {reach}.",
        *lacks,
        f"Config: {plan['config']}",
    ]
    return "\n".join(f"  {line}" for line in lines)
