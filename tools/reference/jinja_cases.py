"""Records what transformers' Jinja environment makes of small templates.

Usage: python tools/reference/jinja_cases.py internal/text/jinja/testdata/cases.json
"""

import json
import sys
from pathlib import Path
from typing import Any

from transformers.utils.chat_template_utils import _compile_jinja_template

CONTEXT: dict[str, Any] = {
    "s": "  Héllo, wörld 灯台\n",
    "n": None,
    "big": 123456789012345678901234567890,
    "xs": [3, 1, 2],
    "d": {"b": 2.0, "a": [1e-7, 1e16, True, None], "items": "it's", "é": {}},
    "people": [
        {"name": "bo", "age": 30, "pet": {"kind": "cat"}},
        {"name": "Al", "age": 25, "pet": {"kind": "dog"}},
        {"name": "al", "age": 30, "pet": {}},
    ],
}

# Each is printed by itself.
EXPRESSIONS = r"""
d
big, big|tojson, big is integer, big > 1
(), (1,), [nope], {1: 'a', 1: 'b', none: 2}
["a'b", 'a"b', 'a\'"b', '\t\x00\x7f\u00a0\u200b\U0001F30A\\']
'a' "b" '\101\q\n'
1_000, 1.50, 1e3, 0.0001, 0.00001, -0.0, 1e22
1 + 2 * 3 - 4 / 8, 2 ** 3 ** 2, -2 ** 2, +3, true + true
7 // 2, -7 // 2, 7 % -3, -7.5 // 2, -7.5 % 2, 6 / 3
1 ~ 2 * 3 ~ none ~ nope, 'ab' * 2, 2 * [0], 'a' * -1, xs + [4]
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, true == 1, 'a' < 'b', [1, 2] < [1, 3], [1] == (1,)
{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, n == nope, nope == nope, 1 != '1'
'l' in s, 4 not in xs, 'b' in d, 'a' in nope, not 1 in xs
0 or '' or 'x', 1 and [] and 2, not nope, (1 if n), 1 if n else 2 if 0 else 3
-1|abs, -xs[0]|abs, 'a' + 1|string, not n is none
s[2], s[-2], s[3:8], s[::-1], s[-3:], s[8:3], s[99], s[1::4]
xs[::-1], xs[1:], xs[:-1], xs[5:0:-2], xs[-9:9], xs[9], xs.0, (1, 2)[:1]
d['items'], d.items is callable, d.b, d.nope, d['é'], n.x, d.pop is defined, xs.append is defined
d.get('b'), d.get('z'), d.get('z', 1), d.keys()|list, d.values()|list, d.items()|list
xs.index(1), xs.count(2), d.copy() == d, dict(d, b=1).b, namespace(a=1)
s.strip(), s.lstrip(), s.rstrip(), s.strip(' H\n台'), '\x1c a\u3000'.strip()
s.split(), s.split(','), s.split(none, 1), s.rsplit(none, 1), ''.split(), ''.split('a')
'a--b--c'.split('--', 1), 'a--b--c'.rsplit('--', 1), 'a--'.split('--'), 'a b '.split(maxsplit=0)
'a\r\nb\n\nc\u2028d\n'.splitlines(), '-'.join(['a', 'b']), s.count('l'), s.find('w'), s.rfind('z')
s.startswith('  H'), s.endswith(('x', '\n')), 'ab'.removeprefix('a'), 'ab'.removesuffix('b')
s.replace('l', 'LL'), s.replace('l', '', 2), 'aé'.replace('', '-'), 121|replace(1, 3)
s.upper(), 'Straße'|upper, 'ÀB'|lower, 'hELLO wORLD'|capitalize, "it's a-b_c".title(), "it's a-b_c"|title
'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), ' \n'.isspace()
'%s=%r %d%%' % ('a', 'b', 2.7), '%s' % xs, '%s!'|format(1), '{} {}{{}}'.format(1, 'a'), '{1}{k}'.format(1, 2, k=3)
d|tojson
d|tojson(indent=2)
d|tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':'))
['<&>\x01\x7f"\\', '🌊', [], (1, 2), {1: 2, none: 0}]|tojson(indent='\t'), '🌊\x7f'|tojson(true), xs|tojson(indent=0)
nope|default('a'), n|default('a'), ''|d('a', true), nope|default
s|length, d|length, nope|length, xs|count, s|trim, n|trim, 'xax'|trim('x'), n|string
'3'|int, ' 3.9 '|int, 'x'|int, 'x'|int(7), n|int, -2.9|int, true|int, '1.5'|float, 2|float, 'x'|float
2.5|round, 2.675|round(2), 3|round
'a\n\nb\n'|indent, 'a\n\nb'|indent(2, true, true), 'a\nb'|indent('> ')
'<a>' + '"b"'|safe + '&', '<a>' ~ '<b>'|safe, '<\'>'|e|e|tojson
xs|first, xs|last, []|first, 'ab'|list, d|list, xs|reverse|list, 'ab'|reverse, nope|items|list
xs|join, xs|join(', '), people|join('/', attribute='name'), xs|sum, people|sum(attribute='age')
xs|sort, xs|sort(reverse=true), people|sort(attribute='name')|map(attribute='name')|list, xs|min, xs|max
d|dictsort, {'a': 2, 'B': 1}|dictsort(true), {'a': 2, 'b': 1}|dictsort(by='value')
people|map(attribute='name')|unique|list, people|map(attribute='pet.kind', default='-')|list, xs|map('string')|list
xs|select('odd')|list, xs|reject('>', 1)|list, [0, 1, '']|select|list, n|select|list, 'y' if []|select else 'n'
people|selectattr('age', 'equalto', 30)|list|length, people|rejectattr('pet.kind', 'defined')|list
people|selectattr('name', 'in', ['bo'])|map(attribute='age')|first
1 is number, true is number, true is integer, 1.0 is float, 1 is true, false is false, 0 is boolean
s is sequence, d is sequence, d is mapping, nope is iterable, n is iterable, 1 is not string
6 is divisibleby 3, 6 is divisibleby(4), 2 is even, n is sameas none, 1 is sameas true, 1 is in xs
range(3)|list, range(1, 8, 3)|list, range(3, -1, -2)|list, range(2, 1)|list
nope.x
nope + 1
'a' + 1
'a' + n
n|length
1 in n
1 // 0
nope()
nope|tojson
xs.append(1)
range(100001)
raise_exception('no')
"""

TEMPLATES = [
    "a\n  {% if true %}\n  b\n  {% endif %}\nc\n",
    "a \n {%- if true -%} \n b {%+ if true +%}\n{% endif %} {% endif %}\n\n",
    "  {%+ if true %}x{% endif %}\r\n  {{ 1 }}\r  {{- 2 -}}\n  3",
    "a\n  {# one #}\nb {#- two -#} c{##}d {# {{ #} e",
    "{{ 1 }}  {% if true %}x{% endif %}\n\t{% if true %}y{% endif %}",
    "  {% raw %}\n{{ a }} {% b %}\n  {% endraw %}\nc {%- raw -%} d {%- endraw -%} e",
    "{{ {'a': {'b': '}}'}} }} { } %} #}",
    "{% for x in xs %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.length }}{% endfor %}",
    "{% for x in xs %}{{ loop.first, loop.last, loop.previtem, loop.nextitem, loop.cycle(1, 2) }}{% endfor %}",
    "{% for x in xs if x > 1 %}{{ x }}/{{ loop.length }}{% endfor %}{% for x in nope %}{% else %}!{% endfor %}",
    "{% set ns = namespace(go=true) %}{% for x in xs if ns.go %}{{ x }}{% set ns.go = x != 1 %}{% endfor %}",
    "{% for x in range(9) %}{% if x == 1 %}{% continue %}{% elif x > 3 %}{% break %}{% endif %}{{ x }}{% endfor %}",
    "{% for i, (a, b) in [(1, 'xy')] %}{{ b, a, i }}{% endfor %}{% for k, v in d|items %}{{ k }}{% endfor %}",
    "{% for a in 'ab' %}{% for b in xs %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% set t = 0 %}{% for x in xs %}{% set t = t + x %}{{ t }}{% endfor %}{{ t }}{{ x }}",
    "{% if true %}{% set a, b = 1, 2 %}{% endif %}{{ a }}{{ b }}",
    "{% set a | upper %}x{% set b = 1 %}{% endset %}{{ a }}{{ b }}{% filter trim | upper %} y {% endfilter %}",
    "{% macro m(a, b=a ~ '!', c=none) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(c=3, a=2) }}{{ m() }}",
    "{% macro f(k) %}{{ k }}{{ f(k - 1) if k }}{% endmacro %}{{ f(3)|length }}",
    "{% macro m() %}{{ late }}{{ x }}{% endmacro %}{% set late = 1 %}{% for x in xs %}{{ m() }}{% endfor %}",
    "{% generation %}a{% endgeneration %}{% if false %}{{ 1|unheard_of }}{% endif %}",
    "{% macro m() %}{% endmacro %}{{ m(1) }}",
    "{% set d.x = 1 %}",
    "{% set a, b = xs %}",
    "{% for x in n %}{% endfor %}",
    "{% if true %}",
    "{% break %}",
    "{{ 'a }}",
    "{{ 1 + }}",
]


def record(template: str) -> dict[str, str | None]:
    """Renders one template; the output is None where Python raises."""
    try:
        output = _compile_jinja_template(template).render(**CONTEXT)
    except Exception:
        output = None
    return {"template": template, "output": output}


def main() -> None:
    """Writes the fixture, one case a line."""
    templates = ["{{ " + line + " }}" for line in EXPRESSIONS.strip().split("\n")] + TEMPLATES
    cases = ",\n".join(json.dumps(record(template)) for template in templates)
    text = f'{{"context": {json.dumps(CONTEXT)},\n"cases": [\n{cases}\n]}}\n'
    Path(sys.argv[1]).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
