import pytest

from norma.permissions import Permissions
from norma.tools import Context, coding_tools, terminal_tools
from norma.tools.context import Kit


class Hands:
    """Calls tools as a session would, and keeps what they announce."""

    def __init__(self, root):
        self.root, self.kit = root, Kit()
        self.permissions = Permissions(sandbox=False)
        self.changes, self.progress, self.tools = [], [], {}
        self.add(*coding_tools(), *terminal_tools())

    def add(self, *tools):
        self.tools |= {tool.name: tool for tool in tools}

    async def changing(self, change):
        self.changes.append(change)

    @property
    def context(self):
        return Context(
            value=None,
            call_id="call",
            session_id="session",
            root=self.root,
            permissions=self.permissions,
            kit=self.kit,
            progress=self.progress.append,
            changing=self.changing,
        )

    async def __call__(self, name, /, **input):
        tool = self.tools[name]
        return await tool.run(self.context, tool.read(input))

    def make(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return (tmp_path / "project").resolve()


@pytest.fixture
async def use(root):
    hands = Hands(root)
    yield hands
    await hands.kit.close()
