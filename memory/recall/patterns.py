"""Japanese and English patterns that classify the intent of a query."""

import re

from memory.nlp.tokenizer import extract_query_terms

SMALL_TALK_PATTERN = re.compile(
    r"""
    おはよう?|こんにち[はわ]|こんばん[はわ]|お(?:やす|休)み(?:なさい|ー+|$|(?=[。!〜~]))|ただいま|おかえり
    |[い行]って(?:きます|らっしゃい)|ありがとう?|助か(?:った|る|り)|どうも|よろしく|お願い
    |お(?:疲|つか)れ(?:様|さま)?|ごめん(?:なさい)?|すみません|了解|りょうかい|承知|なるほど|大丈夫
    |いい(?:です)?[ねよ]|よかった|すごい|さすが|またね|オッケー|お?元気|笑
    |^草+$|(?:まじ|マジ)[かで]|そっか|(?:もう|じゃあ)いい[やよ]
    |\b(?:hi|hello|hey|good\ (?:morning|afternoon|evening|night)|(?:good)?bye|see\ you(?:\ later)?
    |thanks?(?:\ a\ lot)?
    |ok(?:ay)?|yes|yeah|yep|nope|sure|cool|(?<!about\ )(?<!in\ )(?<!to\ )nice
    |great|perfect|awesome|sorry|lol|(?:ha)+|w+|got\ it|sounds\ good
    |how\ are\ you(?:\ doing|\ today)?|how'?s\ it\ going|what'?s\ up|no\ problem|will\ do)\b
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
# A pronoun or demonstrative that refers to an earlier turn.
ANAPHORA_PATTERN = re.compile(
    r"それ(?!ぞれ)|あれ|これ|その|そこ|あそこ|そっち|あっち|さっき"
    r"|\b(?:it|that one|those|them)\b|\b(?:that|this|there)\W*$",
    re.IGNORECASE | re.ASCII,
)
# The form of a casual statement that asks for nothing, such as 「暑いね」.
REMARK_PATTERN = re.compile(
    r"(?:[ねよわたい][えぇー]|な[あぁー]|[ねよわた笑]|です|(?<![a-z])w+|[!〜~♪])[。!\s]*$"
    r"|^I(?:['’]m| am| feel) (?:so )?\w+\W*$"
)
INFORMATION_REQUEST_PATTERN = re.compile(
    r"詳し|くわし|教えて|続き|ください|知りたい|ほしい|まとめ|出して|忘れた|どこ|どうだった|何[をがしで]"
    r"|\b(?:more|tell|remind|list|summari[sz]e|what|when|where|who|why|how)\b",
    re.IGNORECASE,
)
# 「お願い」 as a request, but not in the greeting 「よろしくお願い」.
POLITE_REQUEST_PATTERN = re.compile(r"(?<=\w)(?<!よろしく)お願い")
# Terms that name no subject: "What did we decide yesterday?" asks for the whole day.
DAY_SUMMARY_TERMS = extract_query_terms(
    "会話 内容 出来事 日記 まとめ まとめて 様子 要約 振り返って 決めた お願い ください "
    "diary summary summarise summarize recap conversation chat events decide thanks"
)
# Asks what applied at another time. A date is not enough: 「金曜の旅行は何泊?」 asks what applies today.
AS_OF_PATTERN = re.compile(
    r"時点|当時|有効だ|\b(?:as of|held|applied|in force|back (?:in|on))\b", re.IGNORECASE
)
PAST_TENSE_PATTERN = re.compile(r"だった|でした|てい?た|\b(?:was|were|did)\b", re.IGNORECASE)
