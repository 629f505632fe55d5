"""The model is sent the same conversation, whichever of its calls the gateway kept from the app."""

import itertools
import random
from types import SimpleNamespace

import pytest
from support.servers.provider import APIS, Say, written

from evalwright.agents.tool_use.app_tools import AppTools, Capture
from evalwright.agents.tool_use.tool_results import GivenResults
from evalwright.core import jsontext
from evalwright.core.cases import Fixtures
from evalwright.gateway.exchanges import Reply, Request
from evalwright.gateway.mocks.dialects import DIALECTS
from evalwright.gateway.mocks.interceptor import Interceptor

TOOLS = ("find", "refund", "note")
PATHS = {"chat": "chat/completions", "responses": "responses", "messages": "messages", "gemini": "m:generateContent"}


def random_replies(chance, *, repeats_ids):
    """Three turns of a user's worth. Calls and answers repeat often, so that they are easy to mistake."""
    replies = []
    for _ in range(3):
        for _ in range(chance.randrange(4)):
            calls = [(chance.choice(TOOLS), {"order": chance.randrange(2)}) for _ in range(chance.randint(1, 3))]
            if repeats_ids:
                calls = [(*call, f"call_{index}") for index, call in enumerate(calls)]
            replies.append(Say(chance.choice(["", "Wait."]), calls))
        replies.append(Say(chance.choice(["Done.", "Sorry."])))
    return replies


async def sent_to_model(api, replies, mocked):
    """The conversations that the model gets from an app that resends its whole history."""
    dialect = DIALECTS[api]
    fixtures = Fixtures(tool_results=[{"tool": tool, "output": f"{tool} ran"} for tool in mocked])
    interceptor = Interceptor(AppTools(Capture(), GivenResults(fixtures, live_reads=False)))
    numbers = itertools.count()
    sent = []

    async def model(request):
        sent.append(request.body[dialect.history_key])
        number = next(numbers)
        return Reply.of(written(api, replies[number], request.body, number)[0])

    history = []
    for question in ("One.", "Two.", "Three."):
        history.append(
            {"role": "user", **({"parts": [{"text": question}]} if api == "gemini" else {"content": question})}
        )
        while True:
            body = {"model": "m", dialect.history_key: history}
            app = SimpleNamespace(has_left=False)
            request = Request("POST", f"http://127.0.0.1/{PATHS[api]}", {}, jsontext.dumps(body).encode(), app)
            reply = await interceptor.answer_calls(request, model)
            turn = dialect.turn(body, reply.body)
            history += turn
            calls = reply.read.message.tool_calls
            if not calls:
                break
            for call in calls:
                assert call.tool not in mocked
                call.answer(f"{call.tool} ran", "live")
            history += dialect.result_items(list(map(dialect.result, dialect.calls(turn), calls)))
    return sent


@pytest.mark.parametrize("repeats_ids", [False, True])
@pytest.mark.parametrize("api", APIS)
async def test_mocks_leave_the_models_conversation_as_it_would_have_been(api, repeats_ids):
    chance = random.Random(1)
    for _ in range(12):
        replies = random_replies(chance, repeats_ids=repeats_ids)
        mocked = chance.sample(TOOLS, chance.randint(1, 3))
        assert await sent_to_model(api, replies, mocked) == await sent_to_model(api, replies, [])
