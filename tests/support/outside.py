"""Keeps other people's client libraries from reaching anything but a test's own server."""

import os
import socket

OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",  # or it looks for a .env file
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_EVALUATE_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}
ACCOUNTS = ("OPENAI_", "ANTHROPIC_", "LANGSMITH_", "LANGCHAIN_", "LITELLM_")


def go_offline(monkeypatch, folder):
    """For this process, before it imports them, and for those that it starts. Proxies and the settings of
    whoever runs the tests are hidden. In this process, no name but 127.0.0.1 resolves. Returns the list of
    the others that are asked for, since a library may hide its failure."""
    for name in list(os.environ):
        if name.startswith(ACCOUNTS) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in (OFFLINE | {"HF_DATASETS_CACHE": str(folder / "datasets")}).items():
        monkeypatch.setenv(name, value)
    resolve = socket.getaddrinfo
    refused = []

    def resolve_loopback(host, *arguments, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            refused.append(host)
            raise socket.gaierror(f"this test may not reach {host}")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
    return refused
