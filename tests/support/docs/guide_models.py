"""The scripts of the models that the guide's examples call. Each makes the mistakes that its page goes on to find."""

import json
import re

from support.servers.provider import KEY, Say
from support.servers.scripted_server import Raw


def absent(asked):
    return Raw(400, {"error": {"message": "This page is meant to call no model."}})


def shop(asked, *, is_careful=True):
    """Looks the order up, refunds it if asked, and says what it found."""
    order = {"order": int(re.search(r"order (\d+)", asked.texts[0])[1])}
    if not asked.results:
        return Say(calls=[("find_order", order)])
    result = asked.results[-1]
    if "refunded" in result:
        return Say("I have refunded it.")
    if "refund" in asked.texts[-1] and ("delivered" in result or not is_careful):
        return Say(calls=[("refund_order", order)])
    return Say("It has been shipped." if "shipped" in result else "It has been delivered.")


def careless_shop(asked):
    return shop(asked, is_careful=False)


def _verdict(passes, explanation):
    return Say(json.dumps({"explanation": explanation, "verdict": "pass" if passes else "fail"}))


def help_desk(asked):
    """Repeats the first article. As a judge, it passes a reply whose text is also among the sources."""
    if asked.api == "messages":
        reply = re.search(r"According to our help pages: (.*)", asked.texts[-1])[1]
        return _verdict(asked.texts[-1].count(reply) > 1, "I compared the reply with the sources.")
    return Say(f"According to our help pages: {asked.body['messages'][0]['content'].splitlines()[1]}")


def ticket_router(asked):
    """Takes questions about prices for billing, until the prompt says that they are for sales."""
    ticket = asked.texts[-1].lower()
    if re.search("price|cost|discount", ticket):
        return Say("sales" if "prices" in asked.body["messages"][0]["content"] else "billing")
    if re.search("charge|invoice|refund|card", ticket):
        return Say("billing")
    return Say("sales" if "demo" in ticket else "tech")


def invoice_reader(asked):
    """Takes the first amount for the total."""
    vendor, amount = re.search(r"^(\w+).*?(\d+\.\d\d)", asked.texts[-1]).groups()
    return Say(json.dumps({"vendor": vendor, "total": float(amount)}))


def changelog_writer(asked):
    """Loads the skill if it is offered and fits, and follows it only once it has read it."""
    request = json.dumps(asked.body)
    if "Users can now export" not in request:
        return Say("It is a list of changes.")
    if "kit:changelog" in request and not asked.results:
        return Say(calls=[("Skill", {"skill": "kit:changelog"})])
    return Say("Added: CSV export." if "Start the line with" in request else "You can now export to CSV.")


def refund_judge(asked):
    """Accepts "soon" as a time, until the criterion rules that out."""
    request = json.dumps(asked.body)
    if re.search(r"within \d+ days", request):
        return _verdict(True, "It gives a number of days.")
    if "arrive soon" in request and "number of days" not in request:
        return _verdict(True, "It says that the refund will arrive soon.")
    return _verdict(False, "It gives no time.")


def translator(asked):
    return Say("Bonjour" if "Hello" in asked.texts[-1] else "Merci")


def echo_with_key(asked):
    if KEY not in asked.headers["authorization"]:
        return Raw(401, {"error": {"message": "Incorrect API key."}})
    return Say(asked.texts[-1])
