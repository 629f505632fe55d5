"""A support agent that decides on refunds. Orders can be refunded for 30 days."""

import re
from typing import Any

REFUND_DAYS = "30"


def answer(case: dict[str, Any]) -> str:
    age = re.search(r"(\d+) days? ago", case["input"])
    if age is None:
        return "When did you place the order?"
    if age[1] <= REFUND_DAYS:
        return "Your refund is approved."
    return "Sorry, that order is too old for a refund."
