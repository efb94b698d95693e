"""The least that an agent on our engine and clients could cost: one shell tool, and nothing else.

It has no settings, prompt, gate, undo or saving, and it imports as lazily as `dcode` does.
"""

import gc
import sys

import benthic_start

benthic_start.tune_imports()
gc.disable()


def chat_model(wire, name):
    if wire == "responses":
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(model=name, use_responses_api=True, store=False)
    if wire == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(model=name)
    from langchain_google_genai import ChatGoogleGenerativeAI

    return ChatGoogleGenerativeAI(model=name)


def execute(command: str) -> str:
    """Run bash."""
    import subprocess

    return subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout


async def main(wire, name, task):
    from langchain.agents import create_agent

    agent = create_agent(chat_model(wire, name), [execute])
    gc.freeze()
    gc.enable()
    async for _ in agent.astream({"messages": task}, {"recursion_limit": 30_000}, stream_mode="messages"):
        pass


if __name__ == "__main__":
    import asyncio

    asyncio.run(main(*sys.argv[1:]))
