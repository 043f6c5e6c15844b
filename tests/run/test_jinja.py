"""Templates render as in jinja2, or are refused by name and line."""

import json
import random
import subprocess
from pathlib import Path

import pytest

from support import chat, tiny
from support.models import converted
from support.programs import ROOT, command, refusal, report

VALUES = {
    "s": "  Grüße, 'Welt'\n\t<b> & ß \u00a0",
    "n": [3, 1.0, -2, 2.5e-7, 1e16, 123456789.125, True],
    "d": {"b": [], "a": {}, "C": [1, {"x": None}], "items": "own", 'é"': "\x01\x7f\u2028😀"},
    "people": [{"name": "bo", "age": 30, "tags": ["x"]}, {"name": "Al", "age": 7}, {"name": "cy", "age": 30}],
}
EXPRESSIONS = r"""
s ; n ; d ; people ; none ; missing ; [s] ; (1,) ; () ; (1, 'a') ; [missing] ; ["it's", 'a"b', "'\""] ; {1: 2, 1.0: 3}
1_000 ; 1e3 ; 0.1 + 0.2 ; 1e-4 ; 1e-5 ; 1e15 ; -0.0 ; 'a' "b" ; '\x41\u00e9\U0001F600\101\q\/\\' ; {'a': {'b': 1}}
7 // 2 ; -7 // 2 ; 7 % -3 ; -7.5 % 2 ; 7.5 // 2 ; 7 / 2 ; 2 ** 10 ; 2 ** -1 ; 2 ** 3 ** 2 ; -2 ** 2 ; 1 + 2 * 3 ; +true
1 ~ 2 * 3 ; 'ab' * 2 ; 2 * [0] ; 'a' * -1 ; [1] + [2] ; (1,) + (2,) ; true + true ; 'a' ~ none ~ missing ~ [1]
1 < 2 < 3 ; 1 < 3 < 2 ; 1 == 1.0 ; [1] == (1,) ; 'a' < 'B' ; [1, 2] < [1, 3] ; d == d.copy() ; missing == none
'ü' in s ; 'a' in d ; 4 not in n ; 1 in missing ; not 1 in n ; 0 or '' or 'x' ; 1 and [] ; missing and missing.x
1 if 0 ; 1 if 0 else 2 if 0 else 3 ; 1 | nonsense if false else 2 ; -n[0] | abs ; not s is string
s[2] ; s[-1] ; s[4:7] ; s[::-1] ; s[99:] ; n[1:] ; n[:-2] ; n[::2] ; n[5:1:-2] ; n[-99:99] ; n[3:1] ; n[99] ; [][::-1]
people.0.tags.0 ; d['items'] ; d.items() | list ; d.missing
none.x ; d['keys'] is callable ; d.get('z') ; d.get('z', 1)
d.keys() | list ; d.values() | list ; n.index(-2) ; n.count(1) ; dict(d, z=1) ; dict([('a', 1)]) ; namespace(d).b
s.strip() ; s.lstrip() ; s.rstrip('ß \u00a0') ; s.split() ; s.split(None, 1) ; s.rsplit(None, 1) ; s.split(' ')
s.split('e', 1) ; s.rsplit('e', maxsplit=1) ; ''.split(',')
''.split() ; 'a\r\nb\n\nc'.splitlines() ; s.splitlines(true)
s.startswith(('x', '  G')) ; s.endswith('x') ; s.startswith('G', 2) ; s.find('e') ; s.rfind('e') ; s.find('e', 8)
s.find('q') ; s.index('W') ; s.count('e') ; s.replace('e', 'EE', 1) ; '-'.join(['a', 'b']) ; 'ab'.removeprefix('a')
'ab'.removesuffix('b') ; s.upper() ; s.lower() ; "it's a-b".title() ; 'aB'.capitalize() ; '12'.isdigit() ; ' '.isspace()
'{} {{}} {}'.format(1, 'b') ; '{1}{0}{x}'.format(1, 2, x=[3])
'%s %r %03d %.2f %4s %%' % (s, 'a', 7, 2, 'é') ; '%d' % 2.9
d | tojson ; d | tojson(indent=2) ; d | tojson(ensure_ascii=true, sort_keys=true) ; n | tojson(separators=(',', ':'))
n | tojson(indent=0) ; {1: 2, none: 3} | tojson ; s | trim ; 'xax' | trim('x') ; none | trim ; n | string ; s | length
"it's a-b" | title ; 'é' | upper ; 'É' | lower ; 'aB' | capitalize ; 12 | replace('1', '2') ; s | e ; '<' | safe + '<'
missing | default('x') ; none | default('x') ; '' | d('x', true) ; missing | default ; '%s-%s' | format(1, 2)
'a\n\nb\n' | indent ; 'a\n\nb' | indent(2, true, true) ; 'a\nb' | indent('>')
' 12 ' | int ; '1.9' | int ; 'x' | int(5) ; '3.' | int ; '.5' | float ; '-inf' | float ; '0x1' | float ; '.' | float
none | int ; '2' | float ; 2.5 | round ; 2.675 | round(2) ; 2.1 | round(0, 'ceil') ; 3 | round ; missing | length
n | first ; n | last ; [] | first ; s | list ; d | list ; n | reverse | list ; s | reverse ; n | join(', ') ; n | sum
people | join('/', attribute='name') ; people | sum(attribute='age')
n | min ; n | max ; ['b', 'A', 'a'] | unique | list
people | sort(attribute='name') ; people | sort(true, attribute='age') ; people | max(attribute='age') ; d | dictsort
d | dictsort(true) ; {'a': 2, 'b': 1} | dictsort(by='value') ; d | items | list ; missing | items | list
people[:1] | map(attribute="tags.0") | list ; people | map(attribute='tags', default='-') | list
n | map('string') | map('replace', '1', '_') | list ; people | selectattr('age', '>', 7) | map(attribute='name') | list
people | rejectattr('tags') | list ; people | selectattr('tags', 'defined') | first ; n | select('integer') | list
n | reject('in', [3, 1]) | list ; [0, 1] | select | list ; none | map('trim') | list ; 'yes' if [] | select else 'no'
range(3) | list ; range(5, 0, -2) | list ; range(2, 4) | length ; strftime_now('%Y') | length ; 6 is divisibleby 3
3 is odd ; 3 is not even ; none is sameas none ; 1 is sameas true ; 'a' is lower ; '1' is upper ; 1 is eq(1) ; 1 is in n
"""
KIND_TESTS = "defined undefined none string mapping boolean integer float number sequence iterable callable true false"
STATEMENTS = [
    "{% set a, (b, c) = 1, [2, 3] %}{{ a, b, c }}{% set t | upper | trim %} x{{ a }} {% endset %}{{ t }}",
    "{% set x = 0 %}{% for i in n %}{{ x }}{% set x = i %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% set ns = namespace(t='', l=[]) %}{% for p in people %}{% set ns.t = ns.t ~ p.name %}"
    "{% set ns.l = ns.l + [ns.t] %}{% endfor %}{{ ns.l }}{{ ns.other is defined }}",
    "{% set a = 'x' ~ 'y' %}{% set b = a + '1' %}{% set c = a + '2' %}{{ a, b, c }}",
    "{% for i in n if i > 0 %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last, "
    "loop.length, loop.previtem, loop.nextitem, loop.cycle('a', 'b'), loop.depth] }}{% endfor %}",
    "{% set ns = namespace(go=true) %}{% for i in n if ns.go %}{{ i }}{% set ns.go = i > 0 %}{% endfor %}",
    "{% for i in n %}{% if i == 1 %}{% continue %}{% elif i > 9 %}{% break %}{% else %}{{ i }}{% endif %}{% endfor %}",
    "{% for i in [] %}a{% else %}b{% endfor %}{% for i in [1] %}a{% else %}b{% endfor %}",
    "{% for i in [1] %}{% break %}{% else %}b{% endfor %}{% for i in [1] %}{% continue %}{% else %}c{% endfor %}",
    "{% for k, v in d | items %}{% for c in k %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% set g = n | select %}{{ g | first }}{{ g | list }}{{ g | list }}",
    "{% macro f(a, b=a + 1, c=none) %}{{ a, b, c, late, i }}{% endmacro %}{% set late = 1 %}"
    "{% for i in [5] %}{{ f(1) }}{{ f(1, c=3) | upper }}{% endfor %}",
    "{% macro f(x) %}{% if x %}{{ x }}{{ f(x - 1) }}{{ x }}{% endif %}{% endmacro %}{{ f(40) }}{{ f() }}",
    "{% with a = 1, s = s[2] %}{{ a, s }}{% endwith %}{{ a }}{% filter trim | upper %} a {% endfilter %}",
    "{% generation %}{% set x = 1 %}a{% endgeneration %}{{ x }}{% if false %}{{ 1 | nonsense }}{% endif %}",
    "a {% raw %}\n{{ b }} {% if %}\n  {% endraw %}\n c {%- raw -%} d {%- endraw -%} e {{ '}}' }}{{ {'a': {}}}}",
    "a\r\nb\rc {{ 'd\r\ne' }}\n\n",
    "",
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return converted(tiny.llama(**tiny.SMALL, num_hidden_layers=1), name=str(tmp_path_factory.mktemp("jinja") / "m"))


def arguments(template, request):
    Path("template.jinja").write_bytes(template.encode())
    Path("request.json").write_text(json.dumps(request))
    return ["--chat-template-file", "template.jinja", "--messages", "request.json", "--show-prompt"]


def with_values(values):
    return chat.REQUESTS["one turn"] | {"chat_template_kwargs": values}


def assert_same(model, template, request=None):
    request = request or with_values(VALUES)
    ours = report("run", model, *arguments(template, request))["prompt"]
    assert ours.split("\n") == chat.by_jinja2(template, **chat.variables_of(request)).split("\n")


@pytest.mark.parametrize("line", EXPRESSIONS.strip().splitlines(), ids=lambda line: line[:20])
def test_expressions(model, line):
    assert_same(model, "".join(f"{{{{ {expression} }}}}\n" for expression in line.split(" ; ")))


def test_kinds_of_values(model):
    values = "[missing, none, true, false, 1, 1.5, s, n, (1,), d, n | select, namespace(), range]"
    row = "".join(f"{{{{ (v is {test}) | int }}}}" for test in KIND_TESTS.split())
    assert_same(model, f"{{% for v in {values} %}}{row} {{{{ not v }}}}\n{{% endfor %}}")


@pytest.mark.parametrize("template", STATEMENTS, ids=lambda template: template[:30])
def test_statements(model, template):
    assert_same(model, template)


@pytest.mark.repeats
@pytest.mark.parametrize("seed", range(4))
def test_whitespace_around_tags(model, seed):
    pick = random.Random(seed).choice
    signs, gaps = ["", "", "-", "+"], ["", " ", "\n", "\t", " \n ", "\n\n", "x", "\u00a0"]

    def tag():
        left, right = pick(signs), pick(signs)
        return pick(
            [f"{{%{left} set a = 1 {right}%}}", f"{{#{left} c {right}#}}", f"{{{{{left} 1 {right.strip('+')}}}}}"]
        )

    assert_same(model, "".join(pick(gaps) + pick(gaps) + tag() for _ in range(400)) + pick(gaps))


def test_floats_print_as_in_python(model):
    numbers = random.Random(0)
    floats = [
        round(numbers.uniform(-9, 9), numbers.randrange(18)) * 10.0 ** numbers.randint(-20, 20) for _ in range(500)
    ]
    assert_same(model, "{{ x | join('\n') }}", with_values({"x": [*floats, 5e-324, 1.7976931348623157e308]}))


@pytest.mark.parametrize("name", chat.REQUESTS)
@pytest.mark.parametrize("path", sorted((ROOT / "tests/templates").glob("*.jinja")), ids=lambda path: path.stem)
def test_whole_templates(model, path, name):
    assert_same(model, path.read_text(encoding="utf-8"), chat.REQUESTS[name])


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{% if x %}\n\n", "the {% endif %} that should close this is missing"),
        ("{% for x in n %}{% endif %}", 'the tag "endif" is unknown, or does not belong here'),
        ("{{ s\n", "the }} that should close this is missing"),
        ("{# s\n\n", "the #} that should close this is missing"),
        ("{% raw %}\n\n", "the {% endraw %} that should close this is missing"),
        ("{{ 'a }}\n\n", "a string is not closed"),
        ("{{ 1 + }}", '"}}" stands where an expression should'),
        ("{{ a ? b }}", "the character ? does not belong in a tag"),
        ("{% break %}", "break stands outside a loop"),
        ("{% for x in [] %}{{ x | nonsense }}{% endfor %}", 'there is no filter "nonsense"'),
        ("{% if s %}{{ s is nonsense }}{% endif %}", 'there is no test "nonsense"'),
        ("{{ missing.x }}", '"missing" is undefined'),
        ("{{ 'a' + d.nothing }}", '"nothing" is undefined'),
        ("{{ 'a' + 1 }}", "+ does not apply to a string and an integer"),
        ("{{ 1 // 0 }}", "division by zero"),
        ("{{ 1 < 'a' }}", "an integer and a string cannot be put in order"),
        ("{% for x in none %}{% endfor %}", "a value is none, where a list is needed"),
        ("{% set d.x = 1 %}", "a value is a dictionary, where a namespace is needed"),
        ("{% set a, b = n %}", "7 values cannot be unpacked into 2 names"),
        ("{{ dict(a=1, **{'a': 2}) }}", 'the argument "a" is given twice'),
        ("{{ dict(**n) }}", "a value is a list, where a dictionary is needed"),
        ("{{ s | trim(1, 2) }}", '"trim" is given too many arguments'),
        ("{{ raise_exception('No ' ~ 1) }}", "the template objects: No 1"),
        ("{{ n.append(1) }}", 'the method "append" is not supported'),
        ("{% include 'other' %}", 'the tag "include" is not supported'),
    ],
)
def test_what_jinja2_refuses_is_refused_at_its_line(model, template, cause):
    template = "first\n{# second #}\n" + template
    with pytest.raises(Exception):  # noqa: B017
        chat.by_jinja2(template, **VALUES)
    assert f"template.jinja: line 3: {cause}" in refusal("run", model, *arguments(template, with_values(VALUES)))


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ s | wordwrap }}", 'the filter "wordwrap" is not supported'),
        ("{{ s.zfill(3) }}", 'the method "zfill" is not supported'),
        ("{{ '{:>4}'.format(1) }}", 'the format ":>4" is not supported'),
        ("{% call f() %}{% endcall %}", 'the tag "call" is not supported'),
        ("{% for x in n recursive %}{% endfor %}", '"recursive" is not supported'),
        ("{{ 2 ** 64 }}", "more than 64 bits is not supported"),
        ("{{ 1e30 | int }}", "more than 64 bits"),
        ("{{ n | select }}", "printing a generator is not supported"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "levels of depth"),
        ("{{ " + "(" * 9999 + " }}", "levels of depth"),
        ("{{ " + "-" * 9999 + "1 }}", "levels of depth"),
        ("{{ 1" + "+1" * 9999 + " }}", "levels of depth"),
        ("{% if 1 %}" * 9999, "levels of depth"),
        ("{% set a = namespace(x=1) %}{% for i in range(999) %}{% set a.x = [a.x] %}{% endfor %}{{ a.x }}", "depth"),
        ("{{ range(10 ** 9) }}", "limit of 100000 items"),
        ("{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "steps"),
        ("{{ 'x' * 9999 * 9999 }}", "MiB of text"),
        ("{{ [0] * 10 ** 9 }}", "MiB of memory"),
    ],
    ids=lambda text: text[:30],
)
def test_the_subset_has_limits(model, template, cause):
    error = refusal("run", model, *arguments("\n" + template, with_values(VALUES)))
    assert "template.jinja: line 2: " in error and cause in error


def test_arguments_are_unpacked(model):
    calls = ["f(*[1, 2])", "f(0, *'ab')", "f(**{'b': 1, 'a': 2})", "f(c=3, *(1,), **{'b': 2})", "f(*[], **{})"]
    calls += [
        "range(*[1, 7, 2]) | list",
        "'a-b' | replace(*['-', '+'])",
        "dict(x=1, **{'y': 2})",
        "6 is divisibleby(*[3])",
    ]
    template = "{% macro f(a, b=8, c=9) %}{{ a }} {{ b }} {{ c }}{% endmacro %}"
    assert_same(model, template + "\n".join("{{ " + call + " }}" for call in calls), with_values(VALUES))


def test_a_damaged_template_never_crashes(model):
    chance, whole = random.Random(0), (ROOT / "tests/templates/declarations.jinja").read_text(encoding="utf-8")
    statuses = set()
    for _ in range(60):
        start = chance.randrange(len(whole))
        damaged = whole[:start] + whole[start + chance.randint(1, 9) :]
        line = command("run", model, *arguments(damaged, chat.REQUESTS["two tool calls"]))
        statuses.add(subprocess.run(line, capture_output=True).returncode)
    assert statuses == {0, 2}
