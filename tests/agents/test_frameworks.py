"""The agent objects of pydantic-ai, the OpenAI Agents SDK and LangGraph as python targets, on a loopback model."""

import json
import threading

import pytest
from support import calls_of
from support.app_environments import apps_python
from support.media import PDF, attach, encoded, png, wav
from support.servers.scripted_server import Raw, calling, chat

pytestmark = pytest.mark.slow

SHOP = '''
import decimal, os, pydantic

URL = os.environ["OPENAI_BASE_URL"]

class Refund(pydantic.BaseModel):
    amount: decimal.Decimal

def find_order(order: int) -> str:
    """Look an order up."""
    return f"order {order} has shipped"
'''
PYDANTIC_AI = """
import dataclasses
from pydantic_ai import Agent, RunContext
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from openai import AsyncOpenAI

model = OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(openai_client=AsyncOpenAI(base_url=URL, max_retries=0)))
agent = Agent(model, system_prompt="You run a shop.", tools=[find_order])
structured = Agent(model, output_type=Refund)

@dataclasses.dataclass
class Customer:
    name: str

personal = Agent(model, deps_type=Customer)

@personal.instructions
def greet(context: RunContext[Customer]):
    return f"Serve {context.deps.name}."

def blocking(text):
    return agent.run_sync(text).output
"""
AGENTS_SDK = """
from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI

model = OpenAIChatCompletionsModel("gpt-4o-mini", AsyncOpenAI(base_url=URL, max_retries=0))
agent = Agent(name="shop", instructions="You run a shop.", model=model, tools=[function_tool(find_order)])
structured = Agent(name="refunds", model=model, output_type=Refund)
triage = Agent(name="triage", instructions="You route.", model=model, handoffs=[agent])

def blocking(text):
    return Runner.run_sync(agent, text, run_config=RunConfig(tracing_disabled=True)).final_output
"""
LANGGRAPH = """
from typing import TypedDict
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

model = ChatOpenAI(model="gpt-4o-mini", base_url=URL, max_retries=0)
agent = create_agent(model, [find_order], system_prompt="You run a shop.")
saving = create_agent(model, [find_order], system_prompt="You run a shop.", checkpointer=InMemorySaver())
structured = create_agent(model, response_format=ToolStrategy(Refund))

def one_node(state_type, node, **options):
    return StateGraph(state_type).add_node("only", node).add_edge(START, "only").compile(**options)

class Search(TypedDict):
    question: str
    context: list
    answer: str

def search(state):
    found = tool(find_order).invoke({"order": 9})
    return {"context": [found], "answer": model.invoke(state["question"]).text}

def confirm(state):
    return {"messages": [("assistant", "You said " + interrupt("Are you sure?"))]}

searching = one_node(Search, search)
confirming = one_node(MessagesState, confirm, checkpointer=InMemorySaver())
"""
FRAMEWORKS = {"pydantic-ai": PYDANTIC_AI, "agents-sdk": AGENTS_SDK, "langgraph": LANGGRAPH}
each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)
PRICED = {"model": "gpt-4o-mini", "usage": (1000, 1000)}
CALL_USD = 0.00075


@pytest.fixture
def app(user, server, monkeypatch):
    """Write a framework's app, and return the spec for one of its names."""
    monkeypatch.setenv("SHOP_KEY", "dummy")

    def spec(framework, name="agent", **fields):
        user.write("shop.py", SHOP + FRAMEWORKS[framework])
        env = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "${SHOP_KEY}", "LANGSMITH_TRACING": "false"}
        return {"kind": "python", "target": f"shop:{name}", "python": apps_python(), "env": env, **fields}

    return spec


def sent(request):
    return [(message["role"], message.get("content") or "") for message in request.body["messages"]]


@pytest.mark.parametrize(("framework", "name"), [*((name, "agent") for name in FRAMEWORKS), ("langgraph", "saving")])
async def test_a_conversation_keeps_its_history_and_records_calls_and_cost(framework, name, app, user, server):
    server.replies(calling(("find_order", {"order": 9}), **PRICED), chat("Shipped.", **PRICED), chat("Bye.", **PRICED))
    earlier_call = {"tool": "find_order", "arguments": {"order": 1}, "output": "lost"}
    history = [
        {"role": "user", "content": "And order 1?"},
        {"role": "assistant", "content": None, "tool_calls": [earlier_call]},
        {"role": "assistant", "content": "It is lost."},
        {"role": "user", "content": "Where is order 9?"},
    ]
    graders = [{"type": "tool_calls", "calls": [{"tool": "find_order", "arguments": {"order": 9}}]}]
    trial = await user.try_once(app(framework, name), {"messages": history, "turns": ["Thanks."], "graders": graders})

    assert trial["outcome"] == "passed", trial
    assert sent(server.requests[-1]) == [
        ("system", "You run a shop."),
        ("user", "And order 1?"),
        ("assistant", ""),
        ("tool", "lost"),
        ("assistant", "It is lost."),
        ("user", "Where is order 9?"),
        ("assistant", ""),
        ("tool", "order 9 has shipped"),
        ("assistant", "Shipped."),
        ("user", "Thanks."),
    ]
    transcript = trial["transcript"]
    assert [call["output"] for call in calls_of(trial)] == ["lost", "order 9 has shipped"]
    assert [message.get("content") for message in transcript["messages"][-3:]] == ["Shipped.", "Thanks.", "Bye."]
    assert (transcript["output"], transcript["model"]) == ("Bye.", "gpt-4o-mini")
    assert (transcript["prompt_tokens"], transcript["cost_usd"]) == (3000, pytest.approx(3 * CALL_USD))


@pytest.mark.parametrize(("framework", "name"), [*((name, "agent") for name in FRAMEWORKS), ("langgraph", "saving")])
async def test_an_outage_is_retried_and_no_trial_sees_anothers_history(framework, name, app, user, server):
    server.replies(Raw(429, {"error": {"message": "slow down"}}), chat("Hello.", usage=None))
    await user.save_agent(name="bot", spec=app(framework, name))
    await user.linked([{"name": "hi", "input": "Hi.", "expected": "Hello.", "graders": [{"type": "equals"}]}])
    summary = (await user.run(repetitions=2, concurrency=1))["summary"]

    assert (summary["passed"], summary["retries"], summary["cost_usd"]) == (2, 1, None)
    assert [sent(request) for request in server.requests] == [[("system", "You run a shop."), ("user", "Hi.")]] * 3


@each_framework
async def test_conversations_in_one_worker_keep_their_own_history_and_calls(framework, app, user, server):
    trials = 3
    together = threading.Barrier(trials, timeout=60)

    def repeat_all(request):
        together.wait()
        return chat(" ".join(text for role, text in sent(request) if role == "user"), **PRICED)

    server.script = repeat_all
    await user.save_agent(name="bot", spec=app(framework, trials_per_worker=trials, capture=True))
    talks = [{"name": f"t{n}", "input": f"a{n}", "turns": [f"b{n}"], "expected": f"a{n} b{n}"} for n in range(trials)]
    await user.linked([talk | {"graders": [{"type": "equals"}]} for talk in talks])
    run = await user.run()

    assert run["summary"]["passed"] == trials
    for row in await user.all_rows(run["run_id"]):
        transcript = (await user.get_trial(trial_id=row["trial_id"]))["transcript"]
        assert transcript["cost_usd"] == pytest.approx(2 * CALL_USD) and "uncaptured" not in transcript


@each_framework
async def test_a_structured_output_is_json(framework, app, user, server):
    def script(request):
        tools = request.body.get("tools")
        return calling((tools[0]["function"]["name"], {"amount": "12.50"})) if tools else chat('{"amount": "12.50"}')

    server.script = script
    trial = await user.try_once(app(framework, "structured"))
    assert json.loads(trial["transcript"]["output"]) == {"amount": "12.50"}, trial


@pytest.mark.parametrize("framework", ["pydantic-ai", "agents-sdk"])
async def test_a_synchronous_function_can_call_run_sync(framework, app, user):
    trial = await user.try_once(app(framework, "blocking", arguments=["{{ input }}"]), {"input": "a", "turns": ["b"]})
    assert trial["transcript"]["output"] == "b", trial


async def test_pydantic_ai_gets_typed_deps_and_an_input_from_vars(app, user, server):
    arguments = {"deps": {"name": "{{ name }}"}, "input": "I am {{ name }}."}
    await user.try_once(app("pydantic-ai", "personal", arguments=arguments), {"vars": {"name": "Ada"}})
    assert sent(server.requests[0]) == [("system", "Serve Ada."), ("user", "I am Ada.")]


async def test_the_agent_that_took_over_answers_the_next_turn(app, user, server):
    server.replies(calling(("transfer_to_shop", {})), chat("Yes?"))
    trial = await user.try_once(app("agents-sdk", "triage"), {"input": "Hi.", "turns": ["Help."]})
    assert [sent(request)[0][1] for request in server.requests] == ["You route.", "You run a shop.", "You run a shop."]
    assert [call["tool"] for call in calls_of(trial)] == ["transfer_to_shop"]
    assert trial["transcript"]["metadata"] == {"last_agent": "shop"}


async def test_a_graph_without_messages_takes_arguments_and_gives_its_state(app, user):
    transcript = (await user.try_once(app("langgraph", "searching", arguments={"question": "{{ input }}"})))[
        "transcript"
    ]
    assert json.loads(transcript["output"])["answer"] == "hi"
    assert transcript["context"] == [{"text": "order 9 has shipped"}]
    assert [call["arguments"] for call in calls_of({"transcript": transcript})] == [{"order": 9}]


async def test_the_next_turn_answers_a_graphs_interrupt(app, user):
    trial = await user.try_once(app("langgraph", "confirming"), {"input": "Refund it.", "turns": ["yes"]})
    said = [message["content"] for message in trial["transcript"]["messages"]]
    assert said == ["Refund it.", "Are you sure?", "yes", "You said yes"]
    assert trial["transcript"]["cost_usd"] is None


async def test_a_model_that_a_graph_would_ignore_is_an_error(app, user):
    trial = await user.try_once(app("langgraph", model="gpt-4o"))
    assert trial["outcome"] == "errored" and "has its models built in" in trial["reason"]


@each_framework
async def test_attachments_reach_the_model(user, server, app, framework):
    server.replies(chat("A cat."))
    files = {"a.png": png(), "a.pdf": PDF, "a.wav": wav()}
    trial = await user.try_once(app(framework), {"input": "What is it?", "attachments": attach(user, files)})
    assert trial["transcript"]["output"] == "A cat.", trial
    sent = json.dumps(server.requests[0].body)
    assert [path for path, content in files.items() if encoded(content) not in sent] == []
