"""Sends a Python worker's model calls to the gateway, even where their URL is in the app's code.

It runs in the project's own interpreter, which may be Python 3.8, so it imports only the standard library. It patches
httpx, httpx2, requests, aiohttp and urllib as the app imports them. Requests that are not model calls are left alone.

Each call also says which trial started the thread or task that makes it, so that the gateway can refuse a late one.
"""

from __future__ import annotations

import collections
import contextvars
import copy
import functools
import importlib.util
import json
import os
import sys
import threading
from typing import Any, Callable
from urllib.parse import quote, unquote, urlsplit

GATEWAY_VARIABLE = "EVALWRIGHT_GATEWAY"
"""Holds JSON: the endpoint's `prefix`, and `for_children`, the variables for processes that the app starts."""
TRIAL_HEADER = "x-evalwright-trial"

# How a model call's path ends, and the fields that its body has. Many other services have /messages or /responses too.
_MODEL_CALLS = {
    "/chat/completions": ("messages",),
    "/completions": ("model", "prompt"),
    "/responses": ("model",),
    "/responses/compact": ("model",),
    "/messages": ("model", "messages"),
    "/embeddings": ("model", "input"),
    ":rawPredict": ("anthropic_version",),
    ":streamRawPredict": ("anthropic_version",),
    ":generateContent": (),
    ":streamGenerateContent": (),
    ":embedContent": (),
    ":batchEmbedContents": (),
    "/images/generations": (),
    "/images/edits": (),
    "/audio/speech": (),
    "/audio/transcriptions": (),
    "/audio/translations": (),
}
_IN_PROCESS_TRANSPORTS = ("MockTransport", "ASGITransport", "WSGITransport")
_THREAD_ATTRIBUTE = "_evalwright_trial"
_JOB_ATTRIBUTE = "_evalwright_trial_of_job"
_QUEUE_ATTRIBUTE = "_evalwright_trials"

_prefix = ""
_trial: contextvars.ContextVar[str | None] = contextvars.ContextVar("evalwright_trial", default=None)


def install() -> None:
    """Start to redirect calls, if this worker was given a gateway."""
    global _prefix
    if GATEWAY_VARIABLE not in os.environ:
        return
    gateway = json.loads(os.environ.pop(GATEWAY_VARIABLE))
    _prefix = gateway["prefix"]
    _patch_threads()
    patches: dict[str, Callable[[Any], None]] = {
        "httpx": _patch_httpx,
        "httpx2": _patch_httpx,
        "requests": _patch_requests,
        "aiohttp": _patch_aiohttp,
        "urllib.request": _patch_urllib,
        "concurrent.futures.thread": _patch_thread_pools,
        "queue": _patch_queues,
        "subprocess": functools.partial(_patch_subprocess, gateway["for_children"]),
    }
    for name in [name for name in patches if name in sys.modules]:
        patches.pop(name)(sys.modules[name])
    sys.meta_path.insert(0, _PatchingFinder(patches))


def begin_trial(trial_id: str | None) -> None:
    """Mark what runs from now on, with the threads and tasks that it starts, as this trial's."""
    _trial.set(trial_id)


def _current_trial() -> str | None:
    thread = threading.current_thread()
    return _trial.get() or getattr(thread, _THREAD_ATTRIBUTE, None) or getattr(thread, _JOB_ATTRIBUTE, None)


def _trial_headers() -> dict[str, str]:
    trial_id = _current_trial()
    return {TRIAL_HEADER: trial_id} if trial_id else {}


def _is_gateway(url: str) -> bool:
    return url.startswith(_prefix + "/")


def _gateway_url(method: str, url: str, body: Any) -> str | None:
    """Where to send a request if it is for the gateway, or else None."""
    if _is_gateway(url):
        return url
    parts = urlsplit(url)
    if method.upper() != "POST" or parts.scheme not in ("http", "https") or not _is_model_call(parts.path, body):
        return None
    query = f"?{parts.query}" if parts.query else ""
    # The client has turned any password in the URL into a header.
    host = parts.netloc.rpartition("@")[2]
    return f"{_prefix}/{parts.scheme}/{quote(host, safe=':')}{parts.path}{query}"


def _is_model_call(path: str, body: Any) -> bool:
    path = unquote(path).rstrip("/")
    fields = next((fields for ending, fields in _MODEL_CALLS.items() if path.endswith(ending)), None)
    if not fields:
        return fields is not None
    if isinstance(body, (bytes, str)):
        try:
            body = json.loads(body)
        except (ValueError, RecursionError):
            return False
    if not isinstance(body, dict):
        return False
    # A prompt that OpenAI stores has its own model.
    has_stored_prompt = path.endswith("/responses") and isinstance(body.get("prompt"), dict) and "id" in body["prompt"]
    return has_stored_prompt or all(field in body for field in fields)


class _PatchingFinder:
    """Patches modules as they are imported, since importing them all would slow every worker's start."""

    def __init__(self, patches: dict[str, Any]) -> None:
        self._patches = patches
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._patches or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.discard(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _PatchingLoader(spec.loader, self._patches[name])  # type: ignore[assignment]
        return spec


class _PatchingLoader:
    """A module's own loader, which also patches it."""

    def __init__(self, loader: Any, patch: Callable[[Any], None]) -> None:
        self._loader = loader
        self._patch = patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        self._loader.exec_module(module)
        try:
            self._patch(module)
        except AttributeError as error:
            # The app may have a module of its own with that name.
            print(f"Evalwright cannot redirect the calls of {module.__name__}: {error}", file=sys.stderr)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a method by `wrapper`, which gets the original as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, method)


def _patch_threads() -> None:
    def start(original: Any, thread: threading.Thread) -> None:
        setattr(thread, _THREAD_ATTRIBUTE, _current_trial())
        original(thread)

    _wrap(threading.Thread, "start", start)


def _patch_thread_pools(module: Any) -> None:
    """A pool's threads outlive the trial that started them, so each job carries its own trial."""

    def run(trial_id: str | None, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        setattr(threading.current_thread(), _THREAD_ATTRIBUTE, trial_id)
        _trial.set(trial_id)
        return function(*args, **kwargs)

    def submit(original: Any, pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return original(pool, run, _current_trial(), function, *args, **kwargs)

    _wrap(module.ThreadPoolExecutor, "submit", submit)


def _patch_queues(queue: Any) -> None:
    """A thread that no trial started works for the trial that queued the last job that it took."""

    def put(original: Any, jobs: Any, job: Any) -> None:
        original(jobs, job)
        vars(jobs).setdefault(_QUEUE_ATTRIBUTE, collections.deque()).append(_current_trial())

    def get(original: Any, jobs: Any) -> Any:
        trials = vars(jobs).get(_QUEUE_ATTRIBUTE, ())
        # Apps empty a queue with `jobs.queue.clear()`.
        while len(trials) > jobs._qsize():
            trials.popleft()
        setattr(threading.current_thread(), _JOB_ATTRIBUTE, trials.popleft() if trials else None)
        return original(jobs)

    # These two run under the queue's lock.
    _wrap(queue.Queue, "_put", put)
    _wrap(queue.Queue, "_get", get)


def _patch_subprocess(variables: dict[str, str], subprocess: Any) -> None:
    """A process that the app starts cannot be patched, so it is redirected by its environment, as a command is."""

    def start(original: Any, process: Any, *args: Any, **options: Any) -> None:
        env = options.get("env")
        env = os.environ if env is None else env
        original(process, *args, **{**options, "env": {**variables, **env}})

    _wrap(subprocess.Popen, "__init__", start)


def _patch_httpx(httpx: Any) -> None:
    def redirected(client: Any, request: Any) -> Any:
        url = _gateway_url(request.method, str(request.url), getattr(request, "_content", None))
        if url is None or type(client._transport_for_url(request.url)).__name__ in _IN_PROCESS_TRANSPORTS:
            return request
        # A copy, since the client may send the original again, or show it in an error.
        sent = copy.copy(request)
        vars(sent).update(vars(request))
        sent.url = httpx.URL(url)
        sent.headers = request.headers.copy()
        sent.headers.update(_trial_headers())
        return sent

    def send(original: Any, client: Any, request: Any) -> Any:
        response = original(client, redirected(client, request))
        response.request = request
        return response

    async def send_async(original: Any, client: Any, request: Any) -> Any:
        response = await original(client, redirected(client, request))
        response.request = request
        return response

    def transport_for_url(original: Any, client: Any, url: Any) -> Any:
        # The client's proxy could not reach this machine's loopback address.
        return client._transport if _is_gateway(str(url)) else original(client, url)

    _wrap(httpx.Client, "_send_single_request", send)
    _wrap(httpx.AsyncClient, "_send_single_request", send_async)
    _wrap(httpx.Client, "_transport_for_url", transport_for_url)
    _wrap(httpx.AsyncClient, "_transport_for_url", transport_for_url)


def _patch_requests(requests: Any) -> None:
    def send(original: Any, session: Any, request: Any, **options: Any) -> Any:
        url = _gateway_url(request.method, request.url, request.body)
        if url is None:
            return original(session, request, **options)
        sent = request.copy()
        sent.url = url
        sent.headers.update(_trial_headers())
        return original(session, sent, **{**options, "proxies": {}})

    _wrap(requests.Session, "send", send)


def _patch_aiohttp(aiohttp: Any) -> None:
    def request(original: Any, session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        address = session._build_url(str_or_url) if hasattr(session, "_build_url") else str_or_url
        url = _gateway_url(method, str(address), options.get("json") or options.get("data"))
        if url is None:
            return original(session, method, str_or_url, **options)
        headers = {**dict(options.get("headers") or {}), **_trial_headers()}
        return original(session, method, url, **{**options, "headers": headers, "proxy": None})

    _wrap(aiohttp.ClientSession, "_request", request)


def _patch_urllib(urllib_request: Any) -> None:
    def open_url(original: Any, opener: Any, fullurl: Any, data: Any = None, *args: Any, **kwargs: Any) -> Any:
        request = urllib_request.Request(fullurl) if isinstance(fullurl, str) else fullurl
        body = request.data if data is None else data
        method = getattr(request, "method", None) or ("GET" if body is None else "POST")
        url = _gateway_url(method, request.full_url, body)
        if url is None:
            return original(opener, fullurl, data, *args, **kwargs)
        sent = urllib_request.Request(url, body, {**dict(request.header_items()), **_trial_headers()}, method=method)
        return original(opener, sent, None, *args, **kwargs)

    _wrap(urllib_request.OpenerDirector, "open", open_url)
