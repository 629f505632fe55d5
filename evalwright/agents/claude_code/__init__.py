"""The `claude_code` kind of agent.

| Module      | Subject                                                     |
|-------------|-------------------------------------------------------------|
| agent       | The spec, and the command line of each turn                 |
| turn        | Following one turn's process from the prompt to its end     |
| session     | One trial's session, and where its files go                 |
| permissions | What a workspace's settings allow                           |
| gateway     | What `capture` needs, and the tool calls that it hides      |
"""

from evalwright.agents.claude_code.agent import ClaudeCodeAgent
from evalwright.agents.claude_code.turn import MAX_STREAM_BYTES

__all__ = ["MAX_STREAM_BYTES", "ClaudeCodeAgent"]
