"""What differs for models at Azure, Bedrock and Vertex AI: credentials, and prices by deployment and region.

OpenAI's own regions are here too.
"""

import functools
import importlib.util
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from evalwright.core.errors import Refusal
from evalwright.models import prices
from evalwright.models.capabilities import provider_of

REGIONAL_ENDPOINT = "regional_endpoint"
"""The region on record for a call to any Vertex AI location but the global one, if that costs more."""
_OPENAI_REGIONS = {"eu.api.openai.com": "eu", "us.api.openai.com": "us", "gov.api.openai.com": "fedramp"}


def refuse_written_credentials(params: Mapping[str, Any]) -> None:
    """Refuse a Google key file's content among a spec's params. Its path is no secret."""
    for name in ("vertex_credentials", "vertex_ai_credentials"):
        value = params.get(name)
        if isinstance(value, dict) or (isinstance(value, str) and value.lstrip().startswith("{")):
            raise Refusal(f"{name} holds a secret, and specs are stored. Give the path of the key file.")


def check_base_url_allowed(model: str) -> None:
    """Refuse a restricted caller's base_url where litellm would send it the server's own login, whatever the key."""
    has_azure_login = model.startswith("azure") and bool(os.environ.get("AZURE_PASSWORD"))
    if has_azure_login or model.startswith(("vertex_ai", "sagemaker")):
        raise Refusal(f"over HTTP, {model} cannot have a base_url, which would be sent the server's own credentials")


def check_ready(model: str) -> None:
    """Refuse a model without a base_url that has no address, or lacks the library to log in with."""
    provider = provider_of(model)
    if provider == "azure" and not _first_set("AZURE_API_BASE", "AZURE_OPENAI_ENDPOINT"):
        raise Refusal(f"{model} needs a base_url, or AZURE_API_BASE in the server's environment")
    if provider == "vertex_ai" and not _is_installed("google.auth"):
        other = "" if "/" in model or "gemini" not in model else f" For the Gemini API, write gemini/{model}."
        raise Refusal(f"{model} is called at Vertex AI, which needs google-auth installed beside Evalwright.{other}")


def listed_name(model: str, params: Mapping[str, Any]) -> str:
    """The name under which the price table has a model: that of a deployment's `base_model`, or of its region."""
    base_model = params.get("base_model")
    if isinstance(base_model, str) and base_model:
        provider, slash, _ = model.partition("/")
        return f"{provider}/{base_model}" if slash and "/" not in base_model else base_model
    if not model.startswith("bedrock/"):
        return model
    # These prefixes choose an API, and leave the price as it is.
    name = model.removeprefix("bedrock/").removeprefix("converse/").removeprefix("invoke/")
    region = params.get("aws_region_name") or _first_set("AWS_REGION_NAME", "AWS_REGION", "AWS_DEFAULT_REGION")
    regional = f"bedrock/{region}/{name}"
    return regional if region and prices.listing(regional) else f"bedrock/{name}"


def priced_region(model: str, params: Mapping[str, Any], base_url: str | None = None) -> str | None:
    """The region that calls to a model go to, if it costs more than others. The reply does not say so."""
    listing = prices.listing(listed_name(model, params))
    if listing is None:
        return None
    provider = provider_of(model)
    region = None
    if provider == "vertex_ai":
        region = _vertex_region(listing, params)
    elif provider == "openai":
        region = _openai_region(base_url)
    return region if region and region_factor(listing.entry, region) else None


@functools.lru_cache(maxsize=256)
def priced_region_at(model: str, url: str) -> str | None:
    """As `priced_region`, for a request whose whole URL is known. Vertex AI's has the location in its path."""
    location = re.search(r"/locations/([^/]+)/", url)
    return priced_region(model, {"vertex_location": location[1] if location else "global"}, url)


def region_factor(entry: Mapping[str, Any], region: str) -> float | None:
    """How many times its listed prices a model costs in a region, or None if the table does not say."""
    if region in (REGIONAL_ENDPOINT, "fedramp"):
        return entry.get(f"{region}_uplift_multiplier")
    return entry.get(f"regional_processing_uplift_multiplier_{region}")


def _openai_region(base_url: str | None) -> str | None:
    address = base_url or _first_set("OPENAI_BASE_URL", "OPENAI_API_BASE") or ""
    return _OPENAI_REGIONS.get(urlsplit(address).hostname or "")


def _vertex_region(listing: prices.PriceListing, params: Mapping[str, Any]) -> str | None:
    location = params.get("vertex_location") or params.get("vertex_ai_location")
    location = location or _first_set("VERTEXAI_LOCATION", "VERTEX_LOCATION")
    # litellm replaces a location that the model is not served from.
    served_from = listing.entry.get("supported_regions")
    if served_from and location not in served_from:
        location = served_from[0]
    return None if location == "global" else REGIONAL_ENDPOINT


def _first_set(*variables: str) -> str | None:
    return next(filter(None, map(os.environ.get, variables)), None)


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False
