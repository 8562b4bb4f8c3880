"""Libraries that tell what happened by our words or events, against a worker and a gateway."""

import asyncio

import openai
import pytest

from support.stack import MODEL_NAME
from support.toy import CONTEXT, saying

pytestmark = pytest.mark.usefixtures("offline")

SHORT = [{"role": "user", "content": "Hi"}]
TOO_LONG = [{"role": "user", "content": "dog" * CONTEXT}]


def test_the_agents_sdk_fails_on_a_stream_that_is_cut_off(toy_site):
    import agents

    async def run(max_tokens):
        async with openai.AsyncOpenAI(base_url=f"{toy_site.url}/v1", api_key="none", max_retries=0) as api:
            settings = agents.ModelSettings(max_tokens=max_tokens, extra_body=saying("one two three four"))
            model = agents.OpenAIResponsesModel(MODEL_NAME, api)
            agent = agents.Agent("counter", instructions="Count.", model=model, model_settings=settings)
            result = agents.Runner.run_streamed(
                agent, "Hi", run_config=agents.RunConfig(tracing_disabled=True)
            )
            async for _ in result.stream_events():
                pass
            return result.final_output

    assert asyncio.run(run(100)) == "one two three four"
    with pytest.raises(agents.ModelBehaviorError, match="response.incomplete.*max_output_tokens"):
        asyncio.run(run(2))


@pytest.mark.parametrize("provider, base", [("openai", "/v1"), ("hosted_vllm", "/v1"), ("anthropic", "")])
def test_litellm_knows_an_overflow(toy_site, provider, base):
    import litellm

    asked = {"model": f"{provider}/{MODEL_NAME}", "api_base": toy_site.url + base, "api_key": "none"}
    asked |= {"max_tokens": 2, "max_retries": 0}
    assert litellm.completion(messages=SHORT, **asked).choices[0].finish_reason == "length"
    for stream in (False, True):
        with pytest.raises(litellm.ContextWindowExceededError):
            list(litellm.completion(messages=TOO_LONG, stream=stream, **asked))
    with pytest.raises(litellm.BadRequestError) as raised:
        litellm.completion(messages=SHORT, top_p=2, **asked)
    assert not isinstance(raised.value, litellm.ContextWindowExceededError)


@pytest.mark.parametrize("use_responses_api", [False, True])
def test_langchain_knows_an_overflow(toy_site, use_responses_api):
    from langchain_core.exceptions import ContextOverflowError
    from langchain_openai import ChatOpenAI

    options = {"max_tokens": 2, "max_retries": 0, "use_responses_api": use_responses_api}
    model = ChatOpenAI(model=MODEL_NAME, base_url=f"{toy_site.url}/v1", api_key="none", **options)
    assert model.invoke(SHORT).usage_metadata["output_tokens"] == 2
    with pytest.raises(ContextOverflowError):
        model.invoke(TOO_LONG)
    with pytest.raises(ContextOverflowError):
        list(model.stream(TOO_LONG))
    with pytest.raises(openai.BadRequestError) as raised:
        model.invoke(SHORT, top_p=2)
    assert not isinstance(raised.value, ContextOverflowError)
