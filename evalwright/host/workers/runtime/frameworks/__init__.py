"""Runs the agent objects of pydantic-ai, the OpenAI Agents SDK and LangGraph, inside a worker process.

Like `main`, it runs in the project's interpreter, where Evalwright is not installed, so its imports are
relative. A framework is imported only once the target is known to be one of its objects.
"""

from __future__ import annotations

from typing import Any

from .agents_sdk import AgentsSdkSession
from .langgraph import GraphSession
from .pydantic_ai import PydanticAiSession
from .session import CannotRun, Session, Turn

__all__ = ["CannotRun", "Turn", "session_class"]


_SESSION_CLASSES: dict[tuple[str, str], type[Session]] = {
    ("pydantic_ai", "AbstractAgent"): PydanticAiSession,
    ("agents", "Agent"): AgentsSdkSession,
    ("langgraph", "Pregel"): GraphSession,
}


def session_class(target: Any) -> type[Session] | None:
    """How to run a target that is a framework's agent. None for any other."""
    for base in type(target).__mro__:
        key = (base.__module__.partition(".")[0], base.__name__)
        if key in _SESSION_CLASSES:
            return _SESSION_CLASSES[key]
    # A graph's `with_retry` and the like wrap it.
    is_wrapper = type(target).__module__.startswith("langchain_core.") and hasattr(target, "bound")
    return GraphSession if is_wrapper and session_class(target.bound) is GraphSession else None
