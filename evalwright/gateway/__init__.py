"""The recording gateway: a loopback server between an app and its model providers.

| Modules               | Subject                                                                    |
|-----------------------|----------------------------------------------------------------------------|
| server, addresses     | Listening, an `Endpoint` for each process of the app, and where calls go   |
| exchanges             | A `Request`, its `Reply`, and the `Step`s between them                     |
| recorder              | One trial's calls, turn by turn                                            |
| conversation, results | The transcript's messages, from requests and replies                       |
| upstream, outages     | Calling the provider: retries, cost, and failures that error the trial     |
| openrouter            | The run's key, and the note of who served, for calls to OpenRouter         |
| streams               | Assembling a stream into a whole reply, and writing a reply as a stream    |
| mocks                 | The steps that answer tool calls in the app's place                        |
| reuse, fingerprints   | The step that records replies, and gives them again for identical requests |

A request to a model goes down this chain, and its reply comes back up:

    the app -> Turn.app_steps -> Conversation.record -> Turn.provider_steps -> Upstream.send -> the provider

A step is `async def step(request, send) -> Reply`. It may edit the request (`request.with_body`), call `send` any
number of times, and return a reply of its own (`Reply.of(body)`), which the app gets as a stream if it asked for one.
A good reply normally reaches the app while `send` runs. A step that may change the reply sends `request.held_back()`.

- What an app step sends is in the transcript, even if the app never sees it. The tool calls of `reply.read.message`
  are the transcript's own, so the step can `answer` them with their source.
- What a provider step returns is in the transcript's messages, but only `Upstream` adds to its calls and cost. A step
  that answers by itself gives its record to `Turn.add_call`.

Other requests, such as embeddings, skip the app steps and the conversation. Their `api` is None.

An `Endpoint` is an unguessable prefix that one process is given at its start. It lasts for as long as that process
does, and `Endpoint.recorder` says whose trial it serves now. `agents.capture` ties all this to an agent.
"""
