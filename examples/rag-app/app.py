"""A shop's help desk. It retrieves articles, and streams its sources and then a model's answer."""

import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from openai import OpenAI
from pydantic import BaseModel

ARTICLES = json.loads(Path(__file__).with_name("articles.json").read_text())
TOP_K = 3

app = FastAPI()
client = OpenAI()


class Question(BaseModel):
    question: str


def words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]+", text.lower()))


def by_title(question: str, article: dict) -> float:
    """Count the words that the question shares with the title."""
    return len(words(question) & words(article["title"]))


def by_text(question: str, article: dict) -> float:
    """Add up the words that the question shares with the whole article. A rare word counts for more."""
    texts = [words(f"{other['title']} {other['text']}") for other in ARTICLES]
    shared = words(question) & texts[ARTICLES.index(article)]
    return math.fsum(math.log(len(texts) / sum(word in text for text in texts)) for word in shared)


def retrieve(question: str) -> list[dict]:
    score = {"title": by_title, "text": by_text}[os.environ.get("RETRIEVER", "text")]
    ranked = sorted(ARTICLES, key=lambda article: score(question, article), reverse=True)
    return [article for article in ranked[:TOP_K] if score(question, article) > 0]


def events(question: str) -> Iterator[str]:
    sources = retrieve(question)
    yield f"data: {json.dumps({'sources': sources})}\n\n"
    articles = "\n".join(article["text"] for article in sources)
    messages = [
        {"role": "system", "content": f"Answer from these articles only. Say so if they do not help.\n\n{articles}"},
        {"role": "user", "content": question},
    ]
    for chunk in client.chat.completions.create(model="gpt-6-luna", messages=messages, stream=True):
        if chunk.choices and (delta := chunk.choices[0].delta.content):
            yield f"data: {json.dumps({'delta': delta})}\n\n"
    yield "data: [DONE]\n\n"


@app.post("/ask")
def ask(body: Question) -> StreamingResponse:
    return StreamingResponse(events(body.question), media_type="text/event-stream")
