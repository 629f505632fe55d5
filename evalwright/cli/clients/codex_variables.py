"""The environment variables that Codex is asked to pass on to the server.

Codex starts a server with little more than HOME and PATH. It adds those in the entry's `env_vars` that are set, and
takes no patterns.
"""

import os
from typing import Any

_PROVIDERS = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_API_BASE",
    "OPENAI_API_KEY",
    "OPENAI_BASE_URL",
    "OPENAI_API_BASE",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
    "OPENROUTER_API_KEY",
    "OR_API_KEY",
    "OPENROUTER_API_BASE",
    "OPENROUTER_MANAGEMENT_KEY",
    "CEREBRAS_API_KEY",
    "COHERE_API_KEY",
    "DEEPSEEK_API_KEY",
    "FIREWORKS_API_KEY",
    "GROQ_API_KEY",
    "MISTRAL_API_KEY",
    "TOGETHER_API_KEY",
    "TOGETHERAI_API_KEY",
    "XAI_API_KEY",
    "OLLAMA_API_BASE",
)
_CLOUDS = (
    "AZURE_API_KEY",
    "AZURE_API_BASE",
    "AZURE_API_VERSION",
    "AZURE_OPENAI_API_KEY",
    "AZURE_OPENAI_ENDPOINT",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_PROFILE",
    "AWS_REGION",
    "AWS_REGION_NAME",
    "AWS_DEFAULT_REGION",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "VERTEXAI_PROJECT",
    "VERTEXAI_LOCATION",
)
_CLAUDE_CODE = (
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    "ANTHROPIC_VERTEX_PROJECT_ID",
    "CLOUD_ML_REGION",
    "CLAUDE_CONFIG_DIR",
)
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy")
_CERTIFICATES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
)
PASSED_ON = (*_PROVIDERS, *_CLOUDS, *_CLAUDE_CODE, *_PROXIES, *_CERTIFICATES, "VIRTUAL_ENV")


def withheld_by(entry: dict[str, Any]) -> list[str]:
    """The variables that are set here, and that an existing entry would keep from the server."""
    listed = entry.get("env_vars")
    given = entry.get("env")
    names = list(given) if isinstance(given, dict) else []
    if isinstance(listed, list):
        # An item is a name, or a table with a name and a source.
        names += [item.get("name") if isinstance(item, dict) else item for item in listed]
    return [name for name in PASSED_ON if os.environ.get(name) and name not in names]
