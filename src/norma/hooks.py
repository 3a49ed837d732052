"""What a hook may return.

`Agent(hooks=...)` maps a point to a function, or to a list of them. They run in order, and each
sees what the one before left. A hook is given the `Context` first.

| Point | Is also given | `Block` | `Replace` | `Note` |
|---|---|---|---|---|
| `SessionStart` | | | | yes |
| `UserPromptSubmit` | the text | ends the run | the text | yes |
| `Reply` | the text | ends the run | the text | |
| `PreToolUse` | the call | denies it | its input | yes |
| `PostToolUse` | the call and its result | withholds the result | its text | yes |
| `PostToolUseFailure` | the same, if it failed | withholds the result | its text | yes |
| `SubagentStart` | the subagent's name | fails the call | | yes |
| `Stop` | the messages | sends the model back to work | | |
| `SessionEnd` | | | | |

- `End` works at every point but `SessionEnd`.
- `UserPromptSubmit` sees a prompt, steering, a user's message in `history=`, and a host's
  feedforward. A job waits in its queue as it was submitted, since hooks run only when a host works
  it.
- `Reply` sees neither thinking nor the arguments of calls. Thinking is dropped when the text is
  replaced.
- `PostToolUseFailure` runs after `PostToolUse`.
- When a hook raises, the call is denied, the result is withheld, or the run ends.
- After three `Stop` blocks with no tool used in between, the next ends the run.
- A subagent is under its parent's `Reply`, tool and `SubagentStart` hooks as well as its own.
"""

from .gateway.hooks import Block, End, Note, Replace

__all__ = ["Block", "End", "Note", "Replace"]
