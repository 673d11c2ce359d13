"""Unrelated everyday sentences. Their mean vector estimates the component that all of a model's vectors share."""

CALIBRATION_TEXTS = """\
そうなんですね、知りませんでした。
今日は朝から雨が降っています
それはいつのことですか?
はい、大丈夫です
駅まで歩いて十五分くらいかかる
会議の資料を金曜までに送ってください。
最近、何か面白いことありました?
私もそう思います!
晩ごはんはカレーにしようかな
この設定を変えると起動が速くなります。
子どもが熱を出したので休みます
いくらだったか覚えてる?
江戸時代に建てられた寺で、現在は公園の一部になっている。
ありがとうございます、助かりました
週末は友達と映画を見に行きました。
あとで確認しておくね
That sounds great, thanks for letting me know!
I went for a long walk this morning.
What did she say about it?
The meeting has been moved to the second floor.
How much did it cost in the end?
We should buy milk and bread on the way home.
The build fails when the cache is empty.
My brother started a new job last month and he loves it.
Yes, I think so too.
When are they coming back?
The river flows north through the valley and reaches the sea.
Sorry to hear that. Is there anything I can do?
I have been learning to play a few songs lately.
Could you check the numbers again?
It was a really good experience for all of us.
Okay, see you later.
""".splitlines()
