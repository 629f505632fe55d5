"""What Evalwright is timed against. Each prints how many cases passed: peers.py NAME URL CASES_FILE CONCURRENCY."""

import asyncio
import json
import sys
from pathlib import Path


def pydantic_evals(url: str, cases: list[dict[str, str]], concurrency: int) -> int:
    from openai import AsyncOpenAI
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import Contains

    client = AsyncOpenAI(base_url=url, api_key="none", max_retries=0)

    async def ask(question: str) -> str:
        reply = await client.chat.completions.create(model="echo", messages=[{"role": "user", "content": question}])
        return reply.choices[0].message.content or ""

    listed = [Case(name=c["name"], inputs=c["input"], evaluators=[Contains(value=c["expected"])]) for c in cases]
    report = Dataset(name="bench", cases=listed).evaluate_sync(ask, max_concurrency=concurrency, progress=False)
    return sum(all(check.value for check in case.assertions.values()) for case in report.cases)


def floor(url: str, cases: list[dict[str, str]], concurrency: int) -> int:
    """Calls and checks, and stores nothing."""
    import aiohttp

    waiting = iter(cases)

    async def work(session: aiohttp.ClientSession) -> int:
        passed = 0
        for case in waiting:
            request = {"model": "echo", "messages": [{"role": "user", "content": case["input"]}]}
            async with session.post(f"{url}/chat/completions", json=request) as response:
                passed += case["expected"] in (await response.json())["choices"][0]["message"]["content"]
        return passed

    async def main() -> int:
        async with aiohttp.ClientSession() as session:
            return sum(await asyncio.gather(*(work(session) for _ in range(concurrency))))

    return asyncio.run(main())


def minimal_server() -> None:
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("minimal", log_level="WARNING")

    @server.tool()
    def add(a: int, b: int) -> int:
        return a + b

    server.run()


if sys.argv[1] == "minimal_server":
    minimal_server()
else:
    records = [json.loads(line) for line in Path(sys.argv[3]).read_text().splitlines()]
    print({"pydantic_evals": pydantic_evals, "floor": floor}[sys.argv[1]](sys.argv[2], records, int(sys.argv[4])))
