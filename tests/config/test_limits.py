"""Past each limit there is a clear refusal, within a cap on memory."""

import pytest
from capped import norma_capped, only_linux

pytestmark = only_linux
ALIASES = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))
DOUBLING = "A0=x\n" + "".join(f"A{n + 1}=${{A{n}}}${{A{n}}}\n" for n in range(50))


@pytest.mark.parametrize(
    ("config", "env", "refusal"),
    [
        ("#" * 5_000_000, "", "over 1 MiB"),
        ("model: " + "[" * 500_000, "", "nest"),
        (ALIASES, "", "holds too much"),
        ("", DOUBLING, "holds too much"),
        ("model: " + "$A" * 400_000, "A=" + "x" * 100_000, "holds too much"),
    ],
    ids=["long", "deep", "aliases", "env", "variables"],
)
def test_a_file_that_is_or_grows_too_large(root, project, dotenv, config, env, refusal):
    project(config), dotenv(env)
    code, said = norma_capped("permissions", "explain", "--trust", "Bash(ls)", cwd=root)
    assert code == 2 and refusal in said
