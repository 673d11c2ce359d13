"""Stop words, common query words and irregular English forms. Japanese words are in Sudachi's normalized form."""

_ENGLISH_STOP_WORDS = """
a about after again all also am an and any anything are as at be because been before being both
but by ca can could did do does doing during each ever for from had has have having he her here
hers him his how i if in into is it its just kind likely many me might more most much my no not
of off on once one or other our out over own s same shall she should so some something such than
that the their them then there these they thing things this those through to too type under until
up us very was we were what when where which while who whom whose why will with wo would you your
"""
_JAPANESE_STOP_WORDS = """
為る 成る 有る 居る 無い 出来る 遣る 呉れる 貰う 下さる 御座る 致す 頂く 仕舞う 置く 来る
事 物 方 所 時 為 様 侭 訳 筈 件 奴 御 さん ちゃん 君 達 等 的 頃 位 辺 前 後 今 結局 確か
どう そう こう ああ もう 未だ 又 一寸 少し 迚も 余り 本当 矢張り 幾ら 幾 幾つ 何故 何 どんな
そんな こんな あんな つく 就く 因る 於く こと よう よる いま 辺り
"""
# These phrase a request to recall something, and are not its subject.
_RECALL_REQUEST_WORDS = """
remember remind recall tell told say said mention mentioned talk talked discuss discussed
happen happened please know think
言う 話す 話 教える 覚える 思う 知る 分かる 思い出す
"""
STOP_WORDS = frozenset((_ENGLISH_STOP_WORDS + _JAPANESE_STOP_WORDS + _RECALL_REQUEST_WORDS).split())

# Generic words of web search queries, which disclose nothing about their subject.
COMMON_QUERY_WORDS = """
best good top new latest current recent today tomorrow now day week month year time date near
price cost cheap open hours news weather forecast review guide list example official site information
recommend compare vs get make use go need want find way work
おすすめ 人気 最新 最近 現在 今日 明日 今週 今年 年 月 日 時間 近く 周辺 値段 料金 価格 営業 ニュース 天気 予報
口コミ 評判 一覧 公式 サイト 情報 比較 方法 違い 意味 使う 行く 見る 良い
"""

# Entries are base:form,form. The stemmer alone does not match "buy" with "bought".
_IRREGULAR_FORMS = """
become:became begin:began,begun break:broke,broken bring:brought build:built buy:bought
catch:caught child:children choose:chose,chosen come:came draw:drew,drawn drink:drank,drunk
drive:drove,driven eat:ate,eaten fall:fell,fallen feed:fed feel:felt fight:fought find:found
fly:flew,flown foot:feet forget:forgot,forgotten freeze:froze,frozen get:got,gotten
give:gave,given go:went,gone,goes grow:grew,grown hear:heard hide:hid,hidden hold:held keep:kept
lead:led leave:left lend:lent lose:lost make:made man:men mean:meant meet:met mouse:mice pay:paid
person:people ride:rode,ridden run:ran see:saw,seen sell:sold send:sent shoot:shot sing:sang,sung
sit:sat sleep:slept speak:spoke,spoken spend:spent stand:stood steal:stole,stolen swim:swam
take:took,taken teach:taught throw:threw,thrown tooth:teeth wake:woke wear:wore,worn win:won
woman:women write:wrote,written
"""
BASE_FORMS = {
    form: base
    for base, forms in (entry.split(":") for entry in _IRREGULAR_FORMS.split())
    for form in forms.split(",")
}
