import pytest

from memory.index.embedding_queue import embed_backlog
from tests.memory.recall.conftest import create_diary_line, run_recall


@pytest.mark.parametrize("query", ["宿", "旅行", "旅行の宿の件どうなった?"])
def test_keyword_search_finds_japanese_message_and_diary_line(scenario, query):
    message = scenario.create_message(scenario.travel, "来月の旅行、宿は2泊で")
    line = create_diary_line("来月の旅行、宿は2泊で")
    scenario.create_message(scenario.study, "歯医者の予約を取った")
    assert {hit.item for hit in run_recall(query).hits} == {message, line}


@pytest.mark.parametrize(
    ("message_text", "query"),
    [
        ("猫を病院へ", "ねこ"),
        ("リンゴを買う", "りんご"),
        ("引っ越しは春", "引越"),
        ("サーバーが落ちた", "サーバ"),
        ("ｶﾒﾗを修理", "カメラ"),
        ("ＡＢＣ商事に電話", "abc"),
        ("昼はうどん", "うどん"),
        ("ぽんずはもう寝た", "ぽんず"),
        ("三泊にする", "3泊"),
        ("12,800円だった", "12800"),
        ("call get_user_id first", "getUserId"),
        ("the Wi-Fi is slow", "wifi"),
        ("設定は/etc/nginx/site.confにある", "site.conf"),
        ("see https://example.net/menu?x=1", "example.net"),
        ("We were painting", "paints"),
        ("I bought a kettle", "What did I buy?"),
        ("Le café ferme", "Café"),
        ("Встреча завтра", "встреча"),
    ],
)
def test_keyword_search_matches_spelling_variants(scenario, message_text, query):
    message = scenario.create_message(scenario.dm, message_text)
    scenario.create_message(scenario.study, "別の話題 and another subject")
    assert run_recall(query).items == [message]


def test_vector_search_finds_paraphrase(scenario, granite_model):
    expected = scenario.create_message(scenario.family, "猫のワクチンを予約した")
    scenario.create_message(scenario.study, "確定申告の書類を集める")
    embed_backlog()
    assert run_recall("pet vaccination").hits[0].item == expected


def test_keyword_match_ranks_first_when_it_has_no_vector_yet(scenario, granite_model):
    scenario.create_message(scenario.study, "The train leaves at nine")
    embed_backlog()
    unembedded_message = scenario.create_message(scenario.travel, "The ferry leaves at ten")
    hit = run_recall("When does the ferry leave?").hits[0]
    assert hit.item == unembedded_message
    assert "meaning" not in hit.reasons
