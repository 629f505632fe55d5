"""Making the request that submits a run to EvalHub as a job."""

import json
import os
from http import HTTPStatus
from typing import Any

from anyio import to_thread

from evalwright.core.errors import Refusal, located, some, suggest
from evalwright.core.notices import warn
from evalwright.core.text import count
from evalwright.engine.backends.base import Job
from evalwright.engine.backends.evalhub import case_folders
from evalwright.engine.backends.evalhub.client import MAX_BODY_BYTES, EvalHubClient, EvalHubError
from evalwright.engine.backends.evalhub.options import EvalHubOptions
from evalwright.engine.backends.evalhub.package import RELEASE, Package
from evalwright.engine.backends.evalhub.undeclared_imports import undeclared_imports
from evalwright.host.project import Project
from evalwright.host.secrets import Masker
from evalwright.s3.addresses import Address
from evalwright.s3.downloads import downloaded

HOLDOUT_VARIABLE = "EVALWRIGHT_EVALHUB_HOLDOUT"
"""Holds the URL of the one server that may be sent held-out tests. No MCP client can set it."""
PRIMARY_METRIC = "pass_rate"
_NO_MODEL_URL = "http://agent.invalid"
"""EvalHub requires a model's URL. An agent's spec says what it calls, so this one is never used."""
_CONFIG_MAP_BYTES = 2**20
"""A cluster puts a job's parameters in a ConfigMap, which holds this much."""


async def check_package(options: EvalHubOptions, package: Package, project: Project) -> None:
    """Refuse a planned run whose job could not be sent, and warn of what may break in the job."""
    await _check_private(options, package)
    if missing := await to_thread.run_sync(undeclared_imports, package, project.root):
        warn(
            "undeclared_imports",
            f"The job will lack {some(missing)}, which its agents or graders import. Add that to their sources.",
        )
    if options.test_data:
        # S3 is not read until the job is submitted, so this is the size if the export is up to date.
        package.leave_out(package.hashes_of_tests())
    size = len(await to_thread.run_sync(package.encode))
    _check_size(options, size)
    if options.namespace and size > _CONFIG_MAP_BYTES:
        warn("job_large", f"The job is {size / 2**20:.1f} MiB, and a cluster takes 1. {_advice_on_size(options)}")


async def _check_private(options: EvalHubOptions, package: Package) -> None:
    """Refuse a package with secrets or held-out tests, since others can read a job."""
    if package.has_held_out_tests:
        _check_holdout_allowed(options)
    masker = Masker([*options.secret_names(), *package.secret_names])
    await to_thread.run_sync(package.refuse_secrets, masker)


def _check_holdout_allowed(options: EvalHubOptions) -> None:
    """Refuse to send held-out tests, unless whoever started this process has allowed it for this server."""
    url = options.server_url()
    if os.environ.get(HOLDOUT_VARIABLE, "").strip().rstrip("/") != url:
        raise Refusal(
            "the run has held-out tests, and whoever can read a job can read its tests. Leave them out, "
            f"or start Evalwright with {HOLDOUT_VARIABLE}={url}."
        )


async def find_benchmark(options: EvalHubOptions, client: EvalHubClient) -> dict[str, Any]:
    """The benchmark as the server has it. Asking for it also tries the URL, the token and the namespace."""
    try:
        provider = await client.provider(options.provider)
    except EvalHubError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            raise Refusal(
                f"check the URL, and that the adapter is registered under this provider id. {error}"
            ) from None
        raise
    benchmarks = {str(item.get("id")): item for item in provider.get("benchmarks") or ()}
    if options.benchmark not in benchmarks:
        hint = suggest(options.benchmark, benchmarks)
        raise Refusal(f"the provider {options.provider} has no benchmark {options.benchmark!r}. {hint}")
    return dict(benchmarks[options.benchmark])


async def request_body(options: EvalHubOptions, client: EvalHubClient, job: Job, name: str) -> bytes:
    """The request for a job that runs all the trials which are pending now."""
    package = await _package(options, job)
    parameters = {"release": RELEASE, "package": await to_thread.run_sync(package.encode)}
    benchmark: dict[str, Any] = {
        "id": options.benchmark,
        "provider_id": options.provider,
        "primary_score": {"metric": PRIMARY_METRIC},
        "parameters": parameters,
    }
    if options.test_data:
        folder = Address.parse(options.test_data)
        parameters["test_data"] = str(folder)
        # EvalHub fetches every key that starts with this one, so it needs the closing slash.
        s3 = {"bucket": folder.bucket, "key": folder.prefix, "secret_ref": options.test_data_secret}
        benchmark["test_data_ref"] = {"s3": s3}

    run = job.plan.run
    agents = ", ".join(dict.fromkeys(variant.agent for variant in run.settings.candidates(job.plan.variants)))
    request = {
        "name": name,
        "description": run.name or f"Evalwright run {run.ref}",
        "model": {"name": agents, "url": _NO_MODEL_URL},
        "benchmarks": [benchmark],
    }
    criteria = (await find_benchmark(options, client)).get("pass_criteria")
    if options.threshold is not None:
        criteria = {"threshold": options.threshold}
    if criteria:
        # EvalHub judges the job and its benchmark each by criteria of their own.
        request["pass_criteria"] = benchmark["pass_criteria"] = criteria
    body = json.dumps(request).encode()
    _check_size(options, len(body))
    return body


async def _package(options: EvalHubOptions, job: Job) -> Package:
    async with job.reading() as (tx, run):
        package = await Package.read(tx, run)
    await _check_private(options, package)
    if options.test_data:
        await _leave_out_test_data(package, options.test_data, job)
    return package


async def _leave_out_test_data(package: Package, address: str, job: Job) -> None:
    project = job.plan.project
    with located("test_data"):
        async with downloaded(project, address, keep=False) as path:
            contents = case_folders.contents_of(project.inside(path))
            available = await to_thread.run_sync(lambda: {content_hash for content_hash, _ in contents})
    await to_thread.run_sync(package.leave_out, available)
    if missing := package.tests - len(package.tests_left_out):
        text = f"{address} lacks this run's version of {count(missing, 'test')}, which went in the job itself."
        await job.warn("test_data_outdated", text)


def _check_size(options: EvalHubOptions, size: int) -> None:
    if size <= MAX_BODY_BYTES:
        return
    advice = _advice_on_size(options)
    raise Refusal(f"the job would be {size / 2**20:.1f} MiB, and EvalHub takes {MAX_BODY_BYTES // 2**20}. {advice}")


def _advice_on_size(options: EvalHubOptions) -> str:
    if options.test_data:
        return "Export the suite again if test_data is out of date, declare fewer sources, or run it in parts."
    return 'Export the suite to S3 with format="cases", and give that folder as test_data.'
