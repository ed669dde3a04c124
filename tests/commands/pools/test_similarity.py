from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from pytest_geode._commands.pools import check
from pytest_geode._commands.pools.calibrate import split
from pytest_geode._commands.pools.check import near_duplicates, overlap
from pytest_geode._project.script import Script
from tests.commands.pools.field import prose, seed


def pairs(twins):
    return [(each.first, each.second) for each in twins]


def edited(text, every):
    return " ".join(f"x{n}" if n % every == 0 else word for n, word in enumerate(text.split(), 1))


def test_a_light_rewrite_is_found_and_a_heavy_one_is_not():
    light, heavy = seed("light", edited(prose("a"), 10)), seed("heavy", edited(prose("a"), 3))
    assert pairs(near_duplicates([seed("a"), seed("b"), light, heavy])) == [("a", "light")]


def test_case_punctuation_and_wrapping_do_not_matter():
    [twins] = overlap(
        [seed("a", "Ask for a refund, twice.")], [seed("b", "ask FOR a\nrefund twice")]
    )
    assert (twins.first, twins.second, twins.similarity) == ("a", "b", 1)


def test_text_without_spaces_is_compared_by_character():
    one, other = (
        "请帮我查询明天从北京到上海的航班时间和价格",
        "请帮我查询后天从北京到上海的航班时间和价格",
    )
    seeds = [seed("a", one), seed("b", other), seed("c", "我的订单还没有发货")]
    assert pairs(near_duplicates(seeds)) == [("a", "b")]


def test_a_shared_preamble_makes_no_duplicates_but_hides_none():
    seeds = [seed(name, f"{prose('preamble', 200)} {prose(name)}") for name in "abcdef"]
    assert near_duplicates(seeds) == []
    assert pairs(overlap(seeds, [seed("copy", seeds[2].text + " please")])) == [("c", "copy")]


def test_a_template_with_one_slot_is_all_duplicates():
    seeds = [seed(f"s{n}", f"{prose('template')} order {n}") for n in range(20)]
    assert pairs(near_duplicates(seeds)) == [("s0", f"s{n}") for n in range(1, 20)]


def test_scripts_are_compared_by_what_the_target_meets():
    def scripted(name, turn, result):
        tool = {"name": "get_order", "description": prose("tool"), "results": [{"result": result}]}
        return seed(name, script=Script(turns=[turn], tools=[tool], checks=["no_loop"]))

    seeds = [
        scripted("a", "Where is my order number 12?", "It ships on Monday from the depot."),
        scripted("b", "Where is my order number 13?", "It ships on Monday from the depot."),
        scripted("c", "Cancel the boots that I bought.", {"status": "already delivered"}),
    ]
    assert pairs(near_duplicates(seeds)) == [("a", "b")]


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=2, max_size=9), min_size=2, max_size=12))
def test_no_two_seeds_that_remain_are_alike(texts):
    seeds = [seed(str(number), " ".join(words)) for number, words in enumerate(texts)]

    def alike(one, other):
        a, b = check._phrases(one), check._phrases(other)
        return len(a & b) / len(a | b) >= 0.5

    repeats = {each.second for each in near_duplicates(seeds)}
    assert not any(alike(a, b) for a, b in combinations(seeds, 2) if not {a.id, b.id} & repeats)
    left, right = seeds[::2], seeds[1::2]
    expected = [b.id for b in right if any(alike(a, b) for a in left)]
    assert [each.second for each in overlap(left, right)] == expected


def test_the_held_out_pool_has_no_twin_or_relative_of_a_working_seed():
    twin, child = seed("twin", edited(prose("a"), 10)), seed("child", data={"family": "b"})
    working, held = split([seed("a"), seed("b"), twin, child, seed("c"), seed("d")], 2, 2)
    assert [each.id for each in (*working, *held)] == ["a", "b", "c", "d"]


def test_too_few_seeds_are_shared_between_the_pools():
    sizes = [tuple(map(len, split([seed(str(n)) for n in range(k)], 5, 5))) for k in (1, 2, 7, 30)]
    assert sizes == [(1, 0), (1, 1), (4, 3), (5, 5)]


def test_a_datasets_rows_are_copies_only_with_the_same_input_and_answer():
    texts = ["What is the capital of France?", "What is the capital of Peru?", "2+3", "2*3"]
    rows = [seed(str(n), text, single_turn=True) for n, text in enumerate(texts)]
    rows.append(seed("other answer", texts[0], single_turn=True, expected="Vichy"))
    rows.append(seed("copy", "what is the  capital of France?", single_turn=True))
    assert pairs(near_duplicates(rows)) == [("0", "copy")]
