"""The sandbox, from outside. The agent's shell, plugins' workers and MCP servers differ only in their `Bounds`.

- What goes into bounds: `places`, `protected` and `toolchains`.
- What enforces them: `bubblewrap`, and inside the confined process `harness_core.worker.confine`.
- The one way to the network: `proxy`.
- A session's commands: `shell`, and `diagnosis` of what they were refused.
- Which bounds really hold on this machine: `probe`.

It knows nothing of turns, rules or questions.
"""
