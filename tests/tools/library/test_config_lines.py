"""A mistake in a config is reported with its file and line."""

import pytest

FILES = {
    "evalwright.yaml": """\
extends:
  - shared/base.yaml
x-anchors:
  - &common
    weight: 2
agents:
  - name: bot
    description: overridden
suites:
  - name: extra
    tests:
      - first
      - name: second
        input: two
        graders:
          - {type: contains, value: t}
          - <<: *common
            type: regex
            value: w
  - name: main
    imports:
      - more.jsonl
      - path: more.yaml
links:
  bot:
    - main
    - extra
matrices:
  - name: nightly
    agent: bot
    concurrency: 4
    gates:
      - release
""",
    "shared/base.yaml": """\
agents:
  - {name: other, kind: http, url: "http://127.0.0.1:9"}
  - name: bot
    kind: python
    target: bot:answer
tests:
  - name: first
    input: one
    tags: [a]
    graders:
      - type: equals
        value: one
gates:
  - name: release
    min_pass_rate: 0.9
""",
    "more.jsonl": '{"name": "a", "input": "a"}\n'
    '{"name": "b", "input": "b", "graders": [{"type": "limits", "max_turns": 1}]}\n',
    "more.yaml": "- name: c\n  input: c\n- name: d\n  input: d\n  graders: [{type: numeric, value: 1}]\n",
    "bot.py": "def answer(case):\n    return ''\n",
}


@pytest.mark.parametrize(
    ("right", "wrong", "places"),
    [
        ("target: bot", "targt: bot", ['shared/base.yaml: line 5: agents: bot: unknown field "targt"']),
        ("kind: python", "kind: pyton", ["shared/base.yaml: line 4: "]),
        ("description: overridden", "target: 5", ["evalwright.yaml: line 8: "]),
        ("tags: [a]", "tags: 5", ["shared/base.yaml: line 9: "]),
        ("type: equals", "type: equal", ["shared/base.yaml: line 11: "]),
        ("rate: 0.9", "rate: 9", ["shared/base.yaml: line 15: "]),
        ("- shared/base.yaml", "- shared/gone.yaml", ["evalwright.yaml: line 2: extends: "]),
        ("weight: 2", "weight: heavy", ["evalwright.yaml: line 5: "]),
        ("value: w", "valu: w", ["evalwright.yaml: line 19: "]),
        ("input: two", "inptu: two", ["evalwright.yaml: line 14: "]),
        ("- first", "- frist", ["evalwright.yaml: line 12: "]),
        ("- extra", "- extar", ["evalwright.yaml: line 27: "]),
        ("concurrency: 4", "concurrency: 0", ["evalwright.yaml: line 31: "]),
        ("- release", "- relese", ["evalwright.yaml: line 33: "]),
        ("matrices:", "matrixes:", ["evalwright.yaml: line 28: "]),
        ("- name: extra", "- name: main", ["evalwright.yaml: line 20: "]),
        ('"limits"', '"limit"', ["evalwright.yaml: line 22: ", "more.jsonl: line 2: "]),
        ("numeric", "numerc", ["evalwright.yaml: line 23: ", "more.yaml: line 3: "]),
    ],
)
async def test_a_mistake_has_its_file_and_line(right, wrong, places, user, root):
    (root / "shared").mkdir()
    for name, text in FILES.items():
        (root / name).write_text(text.replace(right, wrong))
    said = await user.refused("load_config")
    assert said.startswith(places[0]) and places[-1] in said, said
