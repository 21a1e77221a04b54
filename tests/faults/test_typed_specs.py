"""A slip in a spec that was typed by hand gets a message that names it."""

import pytest

from graphrl import Algorithm, SpecError


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        ("```json\n{}\n```", "Markdown fence"),
        (" \n", "the file is empty"),
        ('{"type": "dqn" // Mine.\n}', "line 1, column 16: JSON allows no comments"),
        ('# Mine.\n{"type": "dqn"}', "no comments"),
        ('{/* Mine. */ "type": "dqn"}', "no comments"),
        ('{"type": "dqn",\n}', "no trailing comma"),
        ('{"type": "dqn", "network": [{"type": "flatten"}, ]}', "no trailing comma"),
        ("{'type': 'dqn'}", "straight double quotes"),
        ("{\u201ctype\u201d: 1}", "straight double quotes"),
        ('{type: "dqn"}', "need double quotes"),
        ('{"type": "dqn", "double": True}', "spells these true"),
        ('{"type": "dqn", "discount": .9}', "a digit before its point"),
        ('{"type": "dqn", "warmup_steps": 1_000}', "no underscores"),
        ('{"type": "dqn"', "a closing bracket is missing"),
        ('{"type": "dqn", "discount": "0.9"}', "discount: .* without quotes"),
        ('{"type": "dqn", "double": "false"}', "double: .* without quotes"),
        ('{"type": "dqn", "optimizer": {"learning_rate": "1e-3"}}', "rate: .* without quotes"),
    ],
)
def test_the_cause_is_named(tmp_path, text, cause):
    (tmp_path / "mine.json").write_text(text, encoding="utf-8")
    with pytest.raises(SpecError, match=cause):
        Algorithm.from_spec(tmp_path / "mine.json")
